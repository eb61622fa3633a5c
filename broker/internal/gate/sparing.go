package gate

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// sparingRecords is how many records a sparing logger lets through in warningInterval.
const sparingRecords = 60

// Sparing returns a logger for what strangers can cause at will. It drops the records
// past 60 a minute, and gives their number with the next that it lets through.
func Sparing(logger *slog.Logger) *slog.Logger { return slog.New(&sparing{Handler: logger.Handler()}) }

type sparing struct {
	slog.Handler

	mu              sync.Mutex
	since           time.Time
	passed, dropped int
}

func (s *sparing) Handle(ctx context.Context, record slog.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if record.Time.Sub(s.since) >= warningInterval {
		s.since, s.passed = record.Time, 0
	}
	if s.passed == sparingRecords {
		s.dropped++
		return nil
	}
	s.passed++
	if s.dropped > 0 {
		record = record.Clone()
		record.AddAttrs(slog.Int("unlogged", s.dropped))
		s.dropped = 0
	}
	return s.Handler.Handle(ctx, record)
}
