package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

const (
	// scrubPause is the shortest pause. Opening a log counts as reading logBytes, up to logPause. Between
	// two passes over them all lies the time that passBytes would take, up to passPause.
	scrubPause = 50 * time.Millisecond
	logBytes   = 512 << 10
	logPause   = 250 * time.Millisecond
	passBytes  = 20 << 20
	passPause  = 5 * time.Second
)

// scrub reads every replica again and again. Consumers are sent batches unchecked, and followers
// only the newest, so nothing else would find damage at rest.
func (h *Host) scrub(ctx context.Context) {
	for pause.For(ctx, min(max(h.scrubTime(passBytes), scrubPause), passPause)) == nil {
		for _, s := range h.allSlots() {
			p := s.part.Load()
			if p == nil {
				continue
			}
			for _, l := range p.logs {
				if pause.For(ctx, min(max(h.scrubTime(logBytes), scrubPause), logPause)) != nil {
					return
				}
				h.scrubLog(ctx, s, p, l)
			}
		}
	}
}

func (h *Host) scrubLog(ctx context.Context, s *slot, p *part, l *log.Log) {
	known := s.damage.Load()
	err := h.verify(ctx, l)
	switch {
	case s.part.Load() != p: // The log may have been removed under the scrub.
	case errors.Is(err, log.ErrCorrupt):
		h.noteTrouble(s, l, err)
	case err == nil && known != nil && known.log == l && s.damage.CompareAndSwap(known, nil):
		// Retention, compaction or a deletion has taken the damaged bytes away.
		h.Logger.Info("a replica that was damaged is sound again", "partition", s.id.String())
	}
}

// verify returns damage as [log.ErrCorrupt]. It gives up on a log that changes faster than it can be read.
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
	case errors.Is(err, log.ErrCorrupt):
	case isRuin(err) || vfs.IsDiskError(err):
		return fmt.Errorf("%w: %w", log.ErrCorrupt, err)
	case err == nil && len(found.Damage) > 0:
		return found.Damage[0]
	case err == nil:
		return h.verifyOpen(ctx, l)
	}
	return err
}

func (h *Host) scrubTime(bytes int64) time.Duration {
	return time.Duration(float64(bytes) / float64(h.ScrubRate) * float64(time.Second))
}
