package manifest

import (
	"context"
	"errors"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/segment"
)

// Seal writes the files that belong beside rolled segments, whose batches must be
// durable. All that Kafka and Strake would trust is durable before the name that makes
// them do so, the offset index. After an error the next call takes these segments too.
func (m *Manifest) Seal(rolled ...*replay.Rolled) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unsealed = append(m.unsealed, rolled...)
	if err := m.finishLocked(); err != nil || len(m.unsealed) == 0 {
		return err
	}
	if err := steps.InOrder(m.secureLocked, m.writeSideFiles); err != nil {
		return err
	}
	m.unsealed = nil
	const slack = 64
	if m.summaries.Damaged || m.summaries.Len() > 2*m.view.Current().Len()+slack {
		return m.pruneSummaries()
	}
	return nil
}

// NoteDamagedIndexes has the next Seal replace the index files that reads have found
// damaged, and reports whether it has any work.
func (m *Manifest) NoteDamagedIndexes() (due bool) {
	damaged := slices.DeleteFunc(m.view.Current().Local(), func(s *segment.Segment) bool { return !s.IndexFilesDamaged() })
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range damaged {
		m.warner.Warn("rebuilt the indexes of a segment", state.IndexDamage(s))
		m.resealLocked(s)
	}
	return len(m.unsealed) > 0
}

func (m *Manifest) resealLocked(s *segment.Segment) {
	if !slices.ContainsFunc(m.unsealed, func(r *replay.Rolled) bool { return r.Segment == s }) {
		summary, _ := s.Summary()
		m.unsealed = append(m.unsealed, &replay.Rolled{Segment: s, Next: summary.Next, Stable: summary.Stable})
	}
}

// writeSideFiles needs the lock, as do the other unexported methods here.
func (m *Manifest) writeSideFiles() error {
	ctx := context.Background()
	var sealed []*segment.Segment
	var entries []state.Entry
	for _, rolled := range m.unsealed {
		if err := m.writeSnapshot(rolled); err != nil {
			return err
		}
		if rolled.Segment == nil {
			continue
		}
		var entry state.Entry
		err := m.view.Current().WithAborts(ctx, rolled.Segment, func() (err error) {
			entry.Summary, err = rolled.Segment.Seal(ctx, rolled.Next, rolled.Stable)
			return err
		})
		switch {
		case err == nil:
			sealed = append(sealed, rolled.Segment)
			entries = append(entries, entry)
		case errors.Is(err, segment.ErrCorrupt):
			m.warner.Warn("cannot index a damaged segment", err)
		case !errors.Is(err, segment.ErrRetired):
			return err
		}
	}
	if err := steps.InOrder(m.saveEpochs, func() error { return m.summaries.Append(entries...) }, m.SyncNames); err != nil {
		return err
	}
	for i, s := range sealed {
		if err := s.Commit(entries[i].Summary); err != nil {
			return err
		}
	}
	return nil
}

func (m *Manifest) writeSnapshot(r *replay.Rolled) error {
	now := m.view.Current()
	if r.Snapshot == nil || r.Next < now.LocalStart {
		return nil
	}
	windows := layout.Name(r.Next, layout.Window)
	var err error
	if len(r.Windows) > 0 { // durably, lest the snapshot outlive them
		err = steps.InOrder(func() error { return m.dir.Exchange(windows, r.Windows) }, m.SyncNames)
	} else {
		err = m.dir.Remove(windows)
	}
	if err == nil {
		err = m.dir.Exchange(layout.Name(r.Next, layout.Snapshot), r.Snapshot)
	}
	if err != nil {
		return err
	}
	r.Snapshot, r.Windows = nil, nil
	loose := m.looseSnapshot
	if loose < 0 || loose > r.Next {
		return nil
	}
	m.looseSnapshot = -1
	if loose == r.Next || loose == now.At(loose).Base() {
		return nil
	}
	return steps.InOrder(m.SyncNames, func() error { return m.dir.Remove(layout.SnapshotFiles(loose)...) })
}

// SaveEpochs brings leader-epoch-checkpoint up to date, as sealing does. Both Strake
// and Kafka read the epochs of the other segments from their batches.
func (m *Manifest) SaveEpochs() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.saveEpochs()
}

func (m *Manifest) saveEpochs() error {
	now := m.view.Current()
	data := now.Epochs.From(now.LogStart).Format()
	if hash := state.HashEpochs(data); hash != m.epochsHash {
		if err := m.save(func(s *state.Superblock) { s.EpochHashes = [2]int64{m.epochsHash, hash} }); err != nil {
			return err
		}
		if err := m.dir.Exchange(layout.EpochsFile, data); err != nil {
			return err
		}
		m.epochsHash, m.epochsUnsynced = hash, true
	}
	if !m.epochsUnsynced {
		return nil
	}
	err := m.SyncNames()
	m.epochsUnsynced = err != nil
	return err
}

// TrimEpochs is SaveEpochs for a file that lists offsets which the log is about to
// hand out again. On a full disk it is better gone.
func (m *Manifest) TrimEpochs() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unfinished.trimEpochs = true
	return m.finishLocked()
}

func (m *Manifest) trimEpochsLocked() error {
	err := m.saveEpochs()
	if !vfs.IsFull(err) || m.Err() != nil {
		return err
	}
	m.epochsHash = 0
	return steps.InOrder(func() error { return m.dir.Remove(layout.EpochsFile) }, m.SyncNames)
}

func (m *Manifest) pruneSummaries() error {
	now := m.view.Current()
	err := m.summaries.Prune(func(e *state.Entry) bool { return e.Base >= now.LocalStart && now.At(e.Base).Base() == e.Base })
	if err != nil {
		return m.IfRoom(err)
	}
	return m.SyncNames()
}
