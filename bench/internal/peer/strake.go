package peer

import (
	"context"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// Strake is package log with its defaults.
var Strake = Kind{"Strake", func(dir string, s Settings) (Store, error) {
	l, err := log.Open(dir, log.Options{Sync: s.Sync, SegmentBytes: s.SegmentBytes})
	return OfLog(l), err
}}

// StrakeRecords scans by Records, which copies, where Strake scans by Scan, which lends.
var StrakeRecords = Kind{Strake.Name, func(dir string, s Settings) (Store, error) {
	l, err := log.Open(dir, log.Options{Sync: s.Sync, SegmentBytes: s.SegmentBytes})
	return recordsStore{&strakeStore{l}}, err
}}

// OfLog returns an open log as a Store.
func OfLog(l *log.Log) Store { return &strakeStore{l} }

type strakeStore struct{ *log.Log }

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
	r, err := s.Log.Get(context.Background(), n, log.ReadUncommitted)
	return r.Value, err
}

type recordsStore struct{ *strakeStore }

func (s recordsStore) Scan(visit func([]byte) bool) error {
	for r, err := range s.Records(log.Earliest, log.ReadUncommitted) {
		if err != nil || !visit(r.Value) {
			return err
		}
	}
	return nil
}
