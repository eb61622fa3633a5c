package log

import (
	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A Txn is a local transaction: appends that [ReadCommitted] sees all of or none
// of, with no coordinator. It is safe for concurrent use.
//
// From its first append until it ends, it holds back the last stable offset. One
// that is left open is aborted by [Log.Close], by the next writable [Open], or after
// [Options.TxnTimeout].
type Txn struct{ txn appender.Txn }

// Begin starts a local transaction. Any number may be open at once. A
// [Replicated] log refuses, since its transactions need a coordinator.
func (l *Log) Begin() (*Txn, error) {
	t := new(Txn)
	if err := l.appender.Begin(&t.txn); err != nil {
		return nil, err
	}
	return t, nil
}

// Append is [Log.Append] inside the transaction.
func (t *Txn) Append(records ...record.Record) (AppendInfo, error) {
	info, err := t.txn.Append(records)
	return AppendInfo(info), exported(err)
}

// Commit ends the transaction and lets its records be read. If a truncation has
// taken any of them, it has been aborted and Commit returns a [*TruncatedError].
func (t *Txn) Commit() error { return exported(t.txn.End(true)) }

// Abort ends the transaction and hides its records. Once it has ended, Abort
// returns [ErrTxnDone] and does nothing, so it can be deferred.
func (t *Txn) Abort() error { return t.txn.End(false) }

// EndTransaction appends a coordinator's marker, which commits or aborts the
// transaction that its producer has open.
func (l *Log) EndTransaction(m record.Marker, style txn.MarkerStyle) (AppendInfo, error) {
	return appended(l.appender.EndTransaction(m, style))
}

// SubmitEndTransaction is to [Log.EndTransaction] what [Log.SubmitBatch] is to
// [Log.AppendBatch].
func (l *Log) SubmitEndTransaction(m record.Marker, style txn.MarkerStyle) *Pending {
	return &Pending{l.appender.SubmitEndTransaction(m, style)}
}
