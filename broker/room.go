package broker

import (
	"errors"
	"fmt"
	"sync"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

const probeFile = "probe" + layout.Temp

// A roomProbe finds out whether a disk has room by taking some. Its count of free
// blocks would miss quotas, inodes and a disk that has turned read-only. It is
// safe for concurrent use.
type roomProbe struct {
	dir vfs.Dir
	mu  sync.Mutex // held while the file exists
}

func (p *roomProbe) check(bytes int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	file, err := p.dir.Create(probeFile)
	if err == nil {
		// Without a name the zeros need never reach the disk, and no crash keeps them.
		err = errors.Join(p.dir.Remove(probeFile), file.Reserve(0, bytes), file.Close())
	}
	if err != nil {
		return fmt.Errorf("the data directory does not take %d KiB more: %w", bytes>>10, err)
	}
	return nil
}
