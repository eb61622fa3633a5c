package peer

import (
	"context"
	"fmt"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// Strake is package log with its defaults.
var Strake = Kind{"Strake", func(dir string, s Settings) (Store, error) {
	l, err := log.Open(dir, log.Options{Sync: s.Sync, SegmentBytes: s.SegmentBytes})
	return OfLog(l), err
}}

// OfLog returns an open log as a Store.
func OfLog(l *log.Log) Store { return &strakeStore{Log: l} }

type strakeStore struct {
	*log.Log
	value []byte
}

func (s *strakeStore) Appender(values [][]byte) func() error {
	records := make([]record.Record, len(values))
	for i, value := range values {
		records[i].Value = value
	}
	return func() error {
		_, err := s.Append(records...)
		return err
	}
}

func (s *strakeStore) Scan(visit func([]byte) bool) error {
	return s.Log.Scan(context.Background(), log.Earliest, log.ReadUncommitted, func(v *record.View) bool {
		return visit(v.Value)
	})
}

func (s *strakeStore) Get(n int64) ([]byte, error) {
	found := false
	err := s.Log.Scan(context.Background(), n, log.ReadUncommitted, func(v *record.View) bool {
		found, s.value = v.Offset == n, append(s.value[:0], v.Value...)
		return false
	})
	if err == nil && !found {
		err = fmt.Errorf("no record at offset %d", n)
	}
	return s.value, err
}
