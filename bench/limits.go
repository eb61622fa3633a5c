package main

import (
	"bytes"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/strake/strake/bench/internal/report"
)

// The limits do only what no log can avoid.
const (
	copyLimit  = report.LimitPrefix + "memcpy + CRC"
	crcLimit   = report.LimitPrefix + "CRC"
	writeLimit = report.LimitPrefix + "pwrite + fdatasync"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// copies checksums each batch of a burst, and copies it to memory that is present.
func (l *lab) copies(w load) subject {
	return subject{copyLimit, func(string) ([]figure, error) {
		b, err := l.encodeBurst(w.encoded())
		if err != nil {
			return nil, err
		}
		target, err := l.memory("copy", int64(len(b.bytes)))
		if err != nil {
			return nil, err
		}
		t, err := repeat(b.batches, unlimited, func(i int64) error {
			copy(target[i*b.size:], b.batch(i))
			return b.checkCRC(i)
		})
		if err == nil && !bytes.Equal(target, b.bytes) {
			err = errors.New("the copy differs")
		}
		return []figure{t.times(w.perBatch).rate()}, err
	}}
}

// checksums checks the CRC of each batch of a burst.
func (l *lab) checksums(w load) subject {
	return subject{crcLimit, func(string) ([]figure, error) {
		b, err := l.encodeBurst(w.encoded())
		if err != nil {
			return nil, err
		}
		t, err := repeat(b.batches, unlimited, b.checkCRC)
		return []figure{t.times(w.perBatch).rate()}, err
	}}
}

func (b burst) checkCRC(i int64) error {
	const checkedFrom = 21
	if batch := b.batch(i); crc32.Checksum(batch[checkedFrom:], castagnoli) != batch.CRC() {
		return errors.New("wrong CRC")
	}
	return nil
}

// writesSynced writes and syncs one batch at a time, over blocks that have
// been written before, so that no sync has to change the file's extents.
func (l *lab) writesSynced(w load) subject {
	return subject{writeLimit, func(dir string) (_ []figure, err error) {
		p := l.plan(w)
		file, err := createReserved(dir, p.segmentBytes)
		if err != nil {
			return nil, err
		}
		defer closing(file, &err)
		start := p.fillers * fillerBytes
		if err := writeSynced(file, newValue(fillerBytes), 0, 2*p.fillers); err != nil {
			return nil, err
		}
		batch := newValue(int(w.batchBytes()))
		size := int64(len(batch))
		t, err := repeat(max(1, start/size), p.limit, func(i int64) error {
			return writeSynced(file, batch, start+i*size, 1)
		})
		if err != nil {
			return nil, err
		}
		return []figure{t.times(w.perBatch).rate()}, readCopies(file, batch, start, t.count)
	}}
}

// writesThrough writes a large file and syncs it once.
func (l *lab) writesThrough() subject {
	return subject{writeLimit, func(dir string) (_ []figure, err error) {
		file, err := createReserved(dir, l.large)
		if err != nil {
			return nil, err
		}
		defer closing(file, &err)
		block := newValue(1 << 20)
		blocks := l.large / int64(len(block))
		t, err := timed(unlimited, func(*atomic.Bool) (int64, error) { return l.large, writeSynced(file, block, 0, blocks) })
		if err != nil {
			return nil, err
		}
		return []figure{bytesPerSecond(t)}, readCopies(file, block, 0, blocks)
	}}
}

func createReserved(dir string, size int64) (*os.File, error) {
	file, err := os.Create(filepath.Join(dir, "raw"))
	if err != nil {
		return nil, err
	}
	if err := reserve(file, size); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// writeSynced writes n copies of data from a position on, and then syncs.
func writeSynced(file *os.File, data []byte, position, n int64) error {
	for i := range n {
		if _, err := file.WriteAt(data, position+i*int64(len(data))); err != nil {
			return err
		}
	}
	return syncData(file)
}

func readCopies(file *os.File, data []byte, position, n int64) error {
	read := make([]byte, len(data))
	for i := range n {
		if _, err := file.ReadAt(read, position+i*int64(len(data))); err != nil {
			return err
		}
		if !bytes.Equal(read, data) {
			return errors.New("the file is not what was written")
		}
	}
	return nil
}
