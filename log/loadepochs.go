package log

import (
	"slices"

	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/segment"
)

func (l *loader) noteBatch(p segment.Piece) {
	if p.Batch == nil {
		return
	}
	if l.lastBatch = p.Batch.BaseOffset(); p.Batch.LeaderEpoch() != l.epochs.Latest() {
		l.epochs, l.maxEpoch = l.epochs.Add(p.Batch), max(l.maxEpoch, p.Batch.LeaderEpoch())
	}
}

// loadEpochs joins the epochs of the scanned batches to those in the checkpoint,
// which a directory of Strake's must vouch for.
func (l *loader) loadEpochs() error {
	data, err := l.files.ReadFile(layout.EpochsFile)
	if err = ignoreMissing(err); err != nil {
		return err
	}
	present := len(data) > 0 && l.Resetting == 0
	stored, err := epoch.Parse(data)
	if present && err == nil && (!l.owned || slices.Contains(l.EpochHashes[:], hashEpochs(data))) {
		l.epochsHash, l.maxEpoch = hashEpochs(data), max(l.maxEpoch, stored.Latest())
	} else {
		if present {
			l.warnings = append(l.warnings, fileDamage(l.files.Join(layout.EpochsFile), 0, "it is not what was written"))
		}
		if stored, err = l.rebuildEpochs(); err != nil {
			return err
		}
	}
	for _, e := range l.epochs {
		if len(stored) == 0 || e.Start >= stored[len(stored)-1].Start {
			stored = stored.Begin(e.Epoch, e.Start)
		}
	}
	l.epochs = stored.Below(l.end)
	return nil
}

func (l *loader) rebuildEpochs() (history epoch.History, err error) {
	for _, s := range l.segments {
		switch summary, known := s.Summary(); {
		case !known || summary.Size == 0:
		case summary.MinEpoch == summary.MaxEpoch:
			history = history.Begin(summary.MaxEpoch, summary.Base)
		default:
			err := s.Scan(l.ctx, func(p segment.Piece) bool {
				if p.Batch != nil {
					history = history.Add(p.Batch)
				}
				return true
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return history, nil
}
