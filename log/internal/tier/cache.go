package tier

import (
	"container/list"
	"context"
	"sync"

	"github.com/strake/strake/internal/layout"
)

const blockSize = 1 << 20

// A Cache keeps the blocks of remote data that were read last. The zero value
// is empty, and it is safe for concurrent use.
type Cache struct {
	mu     sync.Mutex
	blocks map[blockKey]*list.Element
	order  list.List // of *block, the last used at the back
	bytes  int64
}

type blockKey struct {
	base        int64
	fingerprint uint64
	position    int64
}

type block struct {
	key  blockKey
	data []byte
}

func (c *Cache) get(key blockKey) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.blocks[key]
	if element == nil {
		return nil
	}
	c.order.MoveToBack(element)
	return element.Value.(*block).data
}

func (c *Cache) put(key blockKey, data []byte, limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.blocks == nil {
		c.blocks = make(map[blockKey]*list.Element)
	}
	if c.blocks[key] == nil {
		c.blocks[key] = c.order.PushBack(&block{key, data})
		c.bytes += int64(len(data))
	}
	for c.bytes > limit {
		oldest := c.order.Remove(c.order.Front()).(*block)
		delete(c.blocks, oldest.key)
		c.bytes -= int64(len(oldest.data))
	}
}

// Clear drops every block.
func (c *Cache) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blocks, c.bytes = nil, 0
	c.order.Init()
}

// ReadAt fills p from a file of a copy. Its data comes in whole blocks, through
// the cache unless that is nil. A reader is waiting, so nothing is retried.
func (f *Folder) ReadAt(ctx context.Context, s *Copy, extension string, p []byte, position int64, cache *Cache) error {
	name := objectName(s, extension)
	if extension != layout.Log || cache == nil || f.CacheBytes < min(blockSize, s.Size) || position+int64(len(p)) > s.Size {
		return f.readAt(ctx, name, p, position)
	}
	for len(p) > 0 {
		key := blockKey{s.Base, s.Fingerprint(), position - position%blockSize}
		data := cache.get(key)
		if data == nil {
			data = make([]byte, min(blockSize, s.Size-key.position))
			if err := f.readAt(ctx, name, data, key.position); err != nil {
				return err
			}
			cache.put(key, data, f.CacheBytes)
		}
		n := copy(p, data[position-key.position:])
		p, position = p[n:], position+int64(n)
	}
	return nil
}
