package host

import (
	"context"
	"fmt"
	"time"

	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log"
)

const (
	// scrubPause lies between two logs, and stands for the cost of opening one. passPause lies
	// between two passes over them all.
	scrubPause = 50 * time.Millisecond
	passPause  = 5 * time.Second
)

// scrub reads every replica again and again. Consumers are sent batches unchecked, and followers
// only the newest, so nothing else would find damage at rest.
func (h *Host) scrub(ctx context.Context) {
	for pause.For(ctx, passPause) == nil {
		for _, s := range h.allSlots() {
			p := s.part.Load()
			if p == nil || s.damage.Load() != nil {
				continue
			}
			for _, l := range p.logs {
				if pause.For(ctx, scrubPause) != nil {
					return
				}
				// A log that has left its part may have been removed under the scrub.
				if err := h.verify(ctx, l); err != nil && s.part.Load() == p {
					h.noteTrouble(s, l, err)
				}
			}
		}
	}
}

// verify returns only damage. It gives up on a log that changes faster than it can be read.
func (h *Host) verify(ctx context.Context, l *log.Log) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute+3*h.scrubTime(l.Stats().LocalBytes))
	defer cancel()
	var paid int64
	throttle := func(done, _ int64) {
		paid = min(paid, done) // It starts again if the log changes under it.
		if owed := h.scrubTime(done - paid); owed > scrubPause {
			_ = pause.For(ctx, owed) // Verify sees the context too.
			paid = done
		}
	}
	found, err := log.Verify(ctx, l.Dir(), log.Options{Progress: throttle, MaxDecompressedBytes: l.Options().MaxDecompressedBytes})
	switch {
	case isRuin(err):
		return fmt.Errorf("%w: %w", log.ErrCorrupt, err)
	case err == nil && len(found.Damage) > 0:
		return found.Damage[0]
	}
	return nil
}

func (h *Host) scrubTime(bytes int64) time.Duration {
	return time.Duration(float64(bytes) / float64(h.ScrubRate) * float64(time.Second))
}
