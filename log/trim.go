package log

import (
	"slices"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// DeleteBefore raises the log start to offset, which may be [Latest] and may not
// lie above the high watermark. It is durable on return, and frees the segments
// that lie wholly below, whatever the retention.
func (l *Log) DeleteBefore(offset int64) error {
	var cut *truncation
	err := l.free(func(w *writer) error {
		now := w.view.current()
		if offset == Latest {
			offset = now.HighWatermark
		}
		if offset < 0 || offset > now.HighWatermark {
			return outOfRange(offset, 0, now.HighWatermark)
		}
		if cut = now.cut; offset == now.LogEnd {
			return w.rollNow()
		}
		return nil
	})
	if err != nil {
		return err
	}
	_, err = l.writer.keeper.trim(cut, offset, 0)
	return err
}

// trim raises the log start, and the offset below which segments are only in
// the store. It fails if they were chosen before a truncation below them.
func (k *keeper) trim(chosenAfter *truncation, logStart, localStart int64) (deleted Deleted, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, err := chosenAfter.catchUp(max(logStart, localStart)); err != nil {
		return deleted, err
	}
	// The first segment left needs its snapshot.
	now := k.view.current()
	if err := k.sealIfRoomLocked(); err != nil {
		return deleted, err
	}
	logStart = max(logStart, now.LogStart)
	localStart = now.at(max(logStart, localStart, now.localStart)).Base()
	gone, evicted := now.leaving(logStart, localStart)
	if logStart == now.LogStart && len(gone)+len(evicted) == 0 {
		return deleted, k.remindKafka()
	}
	copies, err := k.remoteCopies(evicted)
	if err != nil {
		return deleted, err
	}
	if err := k.saveStart(now, logStart, localStart, len(evicted) > 0); err != nil {
		return deleted, err
	}
	k.view.edit(func(m *marks, c *contents) {
		m.logStart, c.localStart = logStart, localStart
		c.remove(gone...)
		for _, s := range copies {
			c.substitute(s)
		}
	})

	leaving := slices.Concat(gone, evicted)
	deleted = Deleted{LogStart: logStart, Segments: len(leaving), Bytes: totalSize(leaving)}
	k.meters.deletedBytes.Add(deleted.Bytes)
	k.emit(deleted)
	// Recovery ignores files below the local start, so these need no sync.
	retire(leaving...)
	if err := k.carryOut(func() error { return k.removeSegments(leaving) }, k.releaseDeleted); err != nil {
		return deleted, err
	}
	// On a full disk, there may only now be room for that snapshot.
	if err := k.sealIfRoomLocked(); err != nil {
		return deleted, err
	}
	return deleted, k.tellKafka(logStart)
}

// saveStart makes a trim durable. Where even an overwrite needs room, the name of
// an empty file stands for the log start until the facts can have it.
func (k *keeper) saveStart(now snapshot, logStart, localStart int64, evicts bool) (err error) {
	if now.Durable < logStart {
		err = k.syncer.syncPublished()
	}
	if err == nil && localStart > now.localStart {
		err = k.syncNames()
	}
	raise := func(f *state.Facts) {
		f.LogStart, f.LocalStart = logStart, localStart
		if evicts {
			f.EndChange()
		}
	}
	if err == nil {
		err = k.syncer.save(raise)
	}
	if !vfs.IsFull(err) || evicts || k.writable() != nil {
		return err
	}
	name := layout.Name(logStart, layout.Start)
	k.starts = append(k.starts, name)
	k.fallBehind()
	if err := inOrder(k.syncNames, func() error { return k.files.WriteFile(name, nil) }, k.syncNames); err != nil {
		return err
	}
	k.syncer.owe(raise)
	return nil
}

// leaving returns the segments that lie wholly below logStart, and the local
// ones from there up to localStart.
func (c *contents) leaving(logStart, localStart int64) (gone, evicted []*segment.Segment) {
	first := c.at(logStart).Base()
	return c.between(0, first), c.between(max(first, c.localStart), localStart)
}

// removeSegments retires segments that have left the view, and removes their
// local files in the order given.
func (k *keeper) removeSegments(segments []*segment.Segment) error {
	retire(segments...)
	for _, s := range segments {
		if s.IsRemote() {
			continue
		}
		base := s.Base()
		names := slices.Concat(layout.SideFiles(base), []string{layout.Name(base, layout.Log)}, layout.SnapshotFiles(base))
		if err := k.files.Remove(names...); err != nil {
			return err
		}
	}
	return nil
}

// tellKafka keeps a Kafka broker that later opens the directory from serving
// records below the log start.
func (k *keeper) tellKafka(logStart int64) error {
	if !k.lock.InKafkaDir() {
		return nil
	}
	return checkpoint.Set(k.files, layout.LogStartsFile, logStart)
}

// remindKafka supplies a log start that Kafka's checkpoint lacks, because the
// directory was moved here or a crash or an error cut a trim short.
func (k *keeper) remindKafka() error {
	now := k.view.current()
	if !k.lock.InKafkaDir() {
		return nil
	}
	// Kafka starts at the first segment unless it is told of a later offset.
	told, _, err := checkpoint.Lookup(k.files, layout.LogStartsFile)
	if max(told, now.localStart) == max(now.LogStart, now.localStart) && (err == nil || now.LogStart <= now.localStart) {
		return nil
	}
	return k.tellKafka(now.LogStart)
}
