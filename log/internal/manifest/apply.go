package manifest

import (
	"cmp"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// An Edit is a change to the set of segments: a [Roll], [Trim], [Swap], [Truncate]
// or [Discard], or the one that recovery finds unfinished.
type Edit interface {
	// commit checks the edit against the log as it is now, and saves the superblock,
	// from which point on a crash leaves recovery to finish it. It returns what is left
	// to do. After an error the edit has not happened. It needs the lock.
	commit(m *Manifest, now view.Snapshot) (view.Change, fileChange, error)
}

// Apply commits an edit, shows it to readers, and then changes the files. If that
// last step fails, the edit has happened all the same, and [Manifest.Finish] or the
// next edit completes it.
func (m *Manifest) Apply(e Edit) (happened bool, err error) {
	// A roll stores nothing and touches no file, so an append does not wait for the lock.
	if roll, ok := e.(Roll); ok {
		shown, _, _ := roll.commit(m, view.Snapshot{})
		m.view.Install(shown)
		return true, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var shown view.Change
	var files fileChange
	if _, discards := e.(Discard); !discards { // which can queue behind what is unfinished
		err = m.finishLocked()
	}
	if err == nil {
		shown, files, err = e.commit(m, m.view.Current())
	}
	if err != nil {
		return false, err
	}
	if m.file != nil {
		shown.Stored = cmp.Or(shown.Stored, new(m.Superblock()))
	}
	m.view.Install(shown)
	m.unfinished.add(files)
	return true, m.finishLocked()
}

// A fileChange is what follows the commit of an edit, in the order of its fields.
// Each step can be repeated, and none needs room on the disk.
type fileChange struct {
	// remove has groups of files. Each is gone for good before the next step, unless
	// the change is lazy, as it may be where recovery would ignore the files.
	remove [][]string
	lazy   bool
	// rename has the segments that are to lose the suffix of their names.
	rename []*segment.Segment
	// trimEpochs says that the epoch checkpoint may list offsets that have been dropped.
	trimEpochs bool
	// output, unless nil, is the writer of a compacted segment, which keeps that
	// readable while it is renamed. Closing it ends the swap.
	output *segment.Writer
}

// add joins more to c. Only a Discard, which only removes, ever meets an unfinished c.
func (c *fileChange) add(more fileChange) {
	if len(c.remove)+len(c.rename) == 0 && !c.trimEpochs {
		*c = more
	} else {
		c.remove, c.lazy = append(c.remove, more.remove...), false
	}
}

func (c *fileChange) closeOutput() {
	if c.output != nil {
		_ = c.output.Close() // it has been synced
		c.output = nil
	}
}

// Behind reports whether Finish or CatchUp has work to do.
func (m *Manifest) Behind() bool { return m.behind.Load() || m.insecure.Load() || m.file.Unsaved() }

// Finish completes the last edit's change to the files. It needs no room.
func (m *Manifest) Finish() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.finishLocked()
}

func (m *Manifest) finishLocked() (err error) {
	defer func() { m.behind.Store(err != nil || len(m.starts) > 0) }()
	if err := m.Err(); err != nil {
		return err
	}
	c := &m.unfinished
	for ; len(c.remove) > 0; c.remove = c.remove[1:] {
		err = m.dir.Remove(c.remove[0]...)
		if err == nil && !c.lazy && len(c.remove[0]) > 0 {
			err = m.SyncNames()
		}
		if err != nil {
			return err
		}
	}
	for ; len(c.rename) > 0; c.rename = c.rename[1:] {
		if err := steps.InOrder(func() error { return c.rename[0].Rename("") }, m.SyncNames); err != nil {
			return err
		}
	}
	if c.trimEpochs {
		if err := m.trimEpochsLocked(); err != nil {
			return err
		}
	}
	swapped := c.output != nil
	c.closeOutput()
	*c = fileChange{}
	if !swapped {
		return nil
	}
	m.EndChange()
	return m.IfRoom(m.Save())
}

// EndChange lets readers in other processes go on, once it has been saved.
func (m *Manifest) EndChange() { m.file.Defer((*state.Superblock).EndChange) }

// CatchUp does what a full disk has put off: recovery's rewriting, saving the
// superblock, and removing the files that have stood in for that.
func (m *Manifest) CatchUp() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.secureLocked(); err != nil {
		return err
	}
	if m.file.Unsaved() {
		if err := m.Save(); err != nil {
			return err
		}
	}
	if len(m.starts) == 0 {
		return nil
	}
	if err := steps.InOrder(func() error { return m.dir.Remove(m.starts...) }, m.SyncNames); err != nil {
		return err
	}
	m.starts = nil
	return m.finishLocked()
}

// TellKafka keeps a Kafka broker that later opens the directory from serving records
// or epochs below the log start, or hiding any above it. Unless the start has just
// moved, it leaves a checkpoint alone by which Kafka would serve the right records.
func (m *Manifest) TellKafka(moved bool) error {
	if !m.lock.InKafkaDir() {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.view.Current()
	// Kafka starts at the first segment unless it is told of a later offset.
	told, _, err := checkpoint.Lookup(m.dir.Dir, layout.LogStartsFile)
	agrees := max(told, now.LocalStart) == max(now.LogStart, now.LocalStart) && (err == nil || now.LogStart <= now.LocalStart)
	if agrees && !moved {
		return nil
	}
	return steps.InOrder(m.Err, func() error { return checkpoint.Set(m.dir.Dir, layout.LogStartsFile, now.LogStart) })
}
