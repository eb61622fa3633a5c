// Package seam lets one package of this module reach what another does not export, since
// whatever is exported is there for good.
package seam

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/vfs"
)

// ReadThrough has a *segment.Dir, which has made no segment yet, see its files as
// overlay shows them. Package segment sets it.
var ReadThrough func(dir any, overlay vfs.FS)

// Incarnation returns what a volume's journal knows the log in dir by, or 0. Package log
// sets it.
var Incarnation func(dir string) int64

// SubmitFromFirstSequence is SubmitBatch of a *log.Log or a log.Leader and returns a *log.Pending,
// but a producer that the log does not know must begin with sequence 0. Package log sets it.
var SubmitFromFirstSequence func(log any, batch []byte) any

// ReplicateFromFirstSequence is the same for a replica.Leader and a *replica.Pending, which waits
// as under AcksAll. Package replica sets it.
var ReplicateFromFirstSequence func(leader any, batch []byte) any

// KeysPerRun has a key index write a file once it has so many keys, unless it is 0, so that a test's
// small log has several.
var KeysPerRun atomic.Int64

// A Cursor is a log.Cursor that a process other than the log's writer keeps, and has to itself
// until Close. Each change is synced.
type Cursor interface {
	Position() int64
	Ack(offset int64) error
	MoveTo(offset int64) error
	Delete() error
	Close() error
}

// CursorBeside returns a cursor of a read-only *log.Log, which it creates if need be. Package log
// sets it.
var CursorBeside func(log any, name string) (Cursor, error)

// A Span is the offsets from a transaction's first batch to its marker.
type Span struct {
	First, Marker int64
}

// Finished returns the transactions of a *txn.State that hold the last stable offset back until
// the high watermark passes their markers. They ascend in both fields, and never change. The state
// must not be staging. Package txn sets it.
var Finished func(state any) []Span

// Crowd tells a *segment.Dir, which has no writer yet, that it is one of many that share the
// processors and whose appends are synced elsewhere. Package segment sets it.
var Crowd func(dir any)

// Cork holds back the appends that are submitted to a *log.Log in a volume until uncork is called,
// so that they share a sync. Meanwhile the caller waits for none of them. A call that waits its turn at
// the log ends the holding early. It returns nil if there is nothing to gain. Package log sets it.
var Cork func(log any) (uncork func())

// Package segment sets these. Each is described at the method that it calls.
var (
	// FindBatch is SeekOffset of a *segment.Cursor, by a table of positions.
	FindBatch func(cursor any, offset int64) error
	// Extend adds a batch to a *segment.Writer the short way, or reports false.
	Extend func(writer any, head, rest []byte, modTime int64) bool
	// Park has a *segment.Writer give up its file.
	Park func(writer any) error
	// Wake undoes Park.
	Wake func(writer any) error
	// PlanCut plans to shorten the file of a *segment.Writer in place. It returns the *segment.Segment
	// that would be left and the function that makes the cut, or nil for both if there can be none.
	PlanCut func(ctx context.Context, writer any, position int64) (left any, cut func() bool, err error)
)

// Package txn sets these, which need a *txn.State to themselves.
var (
	// SetAppendTime says when the batches that are applied from now on were appended, at the
	// latest, in milliseconds.
	SetAppendTime func(state any, at int64)
	// ExpireIdle is Expire for the producers whose last timestamp and last append both lie at least
	// idle before now, which is in milliseconds. If idle is zero, none expires.
	ExpireIdle func(state any, now int64, idle time.Duration)
)

// Renew gives a replica in a *broker.Catalog an empty log, and returns where the old one is set
// aside. Package broker sets it.
var Renew func(ctx context.Context, catalog any, topic string, partition int32) (setAside string, err error)
