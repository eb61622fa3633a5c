// Package peer puts Strake and the logs that it is compared with behind one
// interface, each used in the fastest way that its API offers.
package peer

import "github.com/strake/strake/log"

// A Log is an open log of values, numbered from zero.
type Log interface {
	// Appender returns a function that appends what values then hold, as one
	// batch. Different appenders may run at once.
	Appender(values [][]byte) func() error
	// Scan shows visit the values in order, until it returns false.
	Scan(visit func(value []byte) bool) error
}

// A Store is a log that stands by itself.
type Store interface {
	Log
	// Get returns a value, which lasts until the next call.
	Get(n int64) ([]byte, error)
	Close() error
}

// Settings are what every store is asked to match.
type Settings struct {
	Sync log.SyncPolicy
	// SegmentBytes is zero for the store's default.
	SegmentBytes int64
}

// A Kind is a store with its tuning.
type Kind struct {
	Name string
	// Open creates a store in an empty directory.
	Open func(dir string, s Settings) (Store, error)
}

// scanByNumber scans a store that has no iterator.
func scanByNumber(s Store, count int64, visit func([]byte) bool) error {
	for n := range count {
		if value, err := s.Get(n); err != nil || !visit(value) {
			return err
		}
	}
	return nil
}
