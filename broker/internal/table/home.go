package table

import (
	"errors"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A Home is where a table's log comes from: an [Opener], or [Lent].
type Home interface {
	open(log.Options) (*log.Log, error)
	append(*log.Log, []record.Record) error
	sync(*log.Log) error
	close(*log.Log) error
}

// An Opener opens a log that is the table's own, at the start and after each failure.
type Opener func(log.Options) (*log.Log, error)

// Alone returns the opener of a log that is in no volume.
func Alone(dir string) Opener {
	return func(opts log.Options) (*log.Log, error) { return log.Open(dir, opts) }
}

func (o Opener) open(opts log.Options) (*log.Log, error) { return o(opts) }
func (Opener) close(l *log.Log) error                    { return l.Close() }

func (Opener) sync(l *log.Log) error {
	if err := l.Stats().Err; err != nil {
		return err
	}
	return Sync(l)
}

func (Opener) append(l *log.Log, records []record.Record) error {
	_, err := l.Append(records...)
	return err
}

// Lent is a log that someone else keeps open, such as a replica while it leads. That log is the
// truth, so after a failed Append the table is not reopened, but replaced with its owner. With no
// log, the table stays offline.
type Lent struct {
	Log *log.Log
	// Append returns once the records are durable.
	Append func([]record.Record) error
}

var errNowhere = errors.New("the log is elsewhere")

func (h Lent) open(log.Options) (*log.Log, error) {
	if h.Log == nil {
		return nil, errNowhere
	}
	return h.Log, nil
}

func (h Lent) append(_ *log.Log, records []record.Record) error { return h.Append(records) }
func (Lent) sync(*log.Log) error                                { return nil }
func (Lent) close(*log.Log) error                               { return nil }
