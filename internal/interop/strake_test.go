//go:build kafka

package interop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// serveStrakeEnv turns the test binary into Strake's driver. In a process of its
// own Strake can be killed for real, and a panic fails only one history.
const serveStrakeEnv = "STRAKE_INTEROP_SERVE"

// unexpectedError is the name of an error that is no refusal.
const unexpectedError = "StrakeError"

// refusals gives Strake's errors the names of Kafka's exceptions. The first match counts.
var refusals = []struct {
	err  error
	name string
}{
	{log.ErrCorrupt, unexpectedError},
	{log.ErrExceedsSegment, "RecordBatchTooLargeException"},
	{log.ErrTooLarge, "RecordTooLargeException"},
	{log.ErrInvalidTimestamp, "InvalidTimestampException"},
	{log.ErrOffsetOutOfRange, "OffsetOutOfRangeException"},
	{log.ErrUnexpectedOffset, "UnexpectedAppendOffsetException"},
	{record.ErrCorrupt, "CorruptRecordException"},
	{record.ErrInvalid, "InvalidRecordException"},
	{txn.ErrProducerFenced, "InvalidProducerEpochException"},
	{txn.ErrOutOfOrderSequence, "OutOfOrderSequenceException"},
	{txn.ErrCoordinatorFenced, "TransactionCoordinatorFencedException"},
	{txn.ErrInvalidTxnState, "InvalidTxnStateException"},
}

func exception(err error) Exception {
	for _, refusal := range refusals {
		if errors.Is(err, refusal.err) {
			return Exception{refusal.name, err.Error()}
		}
	}
	return Exception{unexpectedError, err.Error()}
}

func startStrake(ctx context.Context) (*Driver, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), serveStrakeEnv+"=1")
	return startDriver(cmd)
}

// serveStrake answers the requests of Script.java and Queries.java from a [log.Log].
func serveStrake(in io.Reader, out io.Writer) {
	var s strakeScript
	for requests, answers := json.NewDecoder(in), json.NewEncoder(out); ; {
		var a args
		req := request{Args: &a}
		if requests.Decode(&req) != nil {
			return
		}
		s.now.Store(a.Now)
		result, err := s.handle(context.Background(), strings.TrimPrefix(req.Op, "log."), a)
		reply := answer{Result: result}
		if err != nil {
			reply = answer{Exception: exception(err)}
		}
		if answers.Encode(reply) != nil {
			return
		}
	}
}

type strakeScript struct {
	log *log.Log
	now atomic.Int64
}

func (s *strakeScript) handle(ctx context.Context, op string, a args) (result any, err error) {
	switch {
	case op == "open":
		opts := options(a.Config)
		opts.Clock = func() time.Time { return time.UnixMilli(s.now.Load()) }
		s.log, err = log.Open(a.Dir, opts)
		return nil, err
	case op == "verify":
		return nil, verify(ctx, a.Dir)
	case s.log == nil:
		return nil, log.ErrClosed
	}
	switch l := s.log; op {
	case "close":
		return nil, l.Close()
	case "append":
		return asAppended(l.AppendBatch(a.Batches))
	case "endTransaction":
		if a.Bumped {
			return asAppended(l.EndTransaction(*a.Marker, txn.BumpedEpoch))
		}
		return asAppended(l.EndTransaction(*a.Marker, txn.SameEpoch))
	case "replicate":
		_, err := l.AppendReplica(a.Batches)
		return nil, err
	case "setHighWatermark":
		return nil, l.SetHighWatermark(a.Offset)
	case "becomeLeader":
		return nil, l.BecomeLeader(a.Epoch)
	case "roll":
		return nil, l.Roll()
	case "truncate":
		return nil, l.TruncateTo(a.Offset)
	case "reset":
		return nil, l.ResetAt(a.Offset)
	case "deleteBefore":
		return nil, l.DeleteBefore(a.Offset)
	case "clean":
		_, err := l.Clean(ctx)
		return nil, err
	case "cleanWithoutCompacting":
		usual, plain := l.Options(), l.Options()
		plain.Compaction.Enabled = false
		err := l.Reconfigure(plain)
		if err == nil {
			_, err = l.Clean(ctx)
		}
		return nil, errors.Join(err, l.Reconfigure(usual))
	}
	return query(ctx, s.log, op, a)
}

// options translates a topic's configuration.
func options(config map[string]string) log.Options {
	duration := func(name string) time.Duration { return time.Duration(max(number(config, name), 0)) * time.Millisecond }
	opts := log.Options{
		Mode:             log.Replicated,
		Sync:             log.SyncNever,
		SegmentBytes:     number(config, "internal.segment.bytes"),
		SegmentAge:       duration("segment.ms"),
		IndexBytes:       number(config, "segment.index.bytes"),
		IndexInterval:    number(config, "index.interval.bytes"),
		MaxBatchBytes:    number(config, "max.message.bytes"),
		LogAppendTime:    config["message.timestamp.type"] == "LogAppendTime",
		MaxTimestampAge:  duration("message.timestamp.before.max.ms"),
		MaxTimestampLead: duration("message.timestamp.after.max.ms"),
		ProducerExpiry:   duration("producer.id.expiration.ms"),
	}
	if name := config["compression.type"]; name != "" {
		opts.Recompress = true
		opts.Compression, _ = record.ParseCodec(name) // "uncompressed" is left as None
	}
	if strings.Contains(config["cleanup.policy"], "delete") {
		opts.Retention = log.Retention{Age: duration("retention.ms"), Bytes: number(config, "retention.bytes")}
	}
	if strings.Contains(config["cleanup.policy"], "compact") {
		opts.Compaction = log.Compaction{
			Enabled:      true,
			KeyMapBytes:  64 << 10,
			TombstoneAge: duration("delete.retention.ms"),
			MinLag:       duration("min.compaction.lag.ms"),
			MaxLag:       duration("max.compaction.lag.ms"),
		}
	}
	return opts
}

func asAppended(info log.AppendInfo, err error) (appended, error) {
	a := appended{info.FirstOffset, info.LastOffset, record.NoTimestamp}
	if info.AppendTime != 0 {
		a.LogAppendTime = info.AppendTime
	}
	return a, err
}

func verify(ctx context.Context, dir string) error {
	report, err := log.Verify(ctx, dir, log.Options{})
	if err == nil && len(report.Damage) > 0 {
		err = fmt.Errorf("verify: %w", report.Damage[0])
	}
	return err
}
