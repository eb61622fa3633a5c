package kafka

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/wire"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// codes is searched in order, since one error may match several rows.
var codes = []struct {
	err  error
	code *kerr.Error
}{
	{broker.ErrOffline, kerr.KafkaStorageError},
	{broker.ErrUnknownTopic, kerr.UnknownTopicOrPartition},
	{broker.ErrUnknownPartition, kerr.UnknownTopicOrPartition},
	{broker.ErrNotHosted, kerr.NotLeaderForPartition},
	{broker.ErrTopicExists, kerr.TopicAlreadyExists},
	{broker.ErrInvalidTopicName, kerr.InvalidTopicException},
	{broker.ErrInvalidPartitions, kerr.InvalidPartitions},
	{broker.ErrPartitionLimit, kerr.PolicyViolation},
	{broker.ErrInvalidReplicationFactor, kerr.InvalidReplicationFactor},
	{broker.ErrInvalidAssignment, kerr.InvalidReplicaAssignment},
	{broker.ErrInvalidSetting, kerr.InvalidConfig},

	{log.ErrClosed, kerr.NotLeaderForPartition}, // its topic was just deleted
	{log.ErrNotLeader, kerr.NotLeaderForPartition},
	{context.Canceled, kerr.NotLeaderForPartition},
	{context.DeadlineExceeded, kerr.RequestTimedOut},
	{replica.ErrTooFewInSync, kerr.NotEnoughReplicas},
	{replica.ErrUncommitted, kerr.NotEnoughReplicasAfterAppend},
	{log.ErrCorrupt, kerr.KafkaStorageError},
	{log.ErrOffsetOutOfRange, kerr.OffsetOutOfRange},
	{log.ErrExceedsSegment, kerr.RecordListTooLarge},
	{log.ErrTooLarge, kerr.MessageTooLarge},
	{log.ErrInvalidTimestamp, kerr.InvalidTimestamp},
	{record.ErrCorrupt, kerr.CorruptMessage},
	{record.ErrIncomplete, kerr.CorruptMessage},
	{record.ErrInvalid, kerr.InvalidRecord},

	{txn.ErrProducerFenced, kerr.InvalidProducerEpoch},
	{txn.ErrOutOfOrderSequence, kerr.OutOfOrderSequenceNumber},
	{txn.ErrInvalidTxnState, kerr.InvalidTxnState},
}

// code returns what to tell a client about an error of a topic or a partition.
func (n *Node) code(err error) int16 {
	if err == nil {
		return 0
	}
	if own, ok := errors.AsType[*kerr.Error](err); ok {
		return own.Code
	}
	code := kerr.KafkaStorageError
	for _, row := range codes {
		if errors.Is(err, row.err) {
			code = row.code
			break
		}
	}
	// An offline log has been reported once, which is enough.
	if code == kerr.KafkaStorageError && !isOffline(err) {
		n.logger.Error("storage error", "error", err)
		n.notice(err)
	}
	return code.Code
}

// explain returns an error's code and a message. A bare Kafka error gets no message.
func (n *Node) explain(err error) (code int16, message *string) {
	if _, bare := err.(*kerr.Error); err != nil && !bare { //nolint:errorlint // a wrapped one says more
		message = new(fmt.Sprintf("%.1000s", err))
	}
	return n.code(err), message
}

// refuse answers all of a request with one error.
func (n *Node) refuse(req kmsg.Request, err error) kmsg.Response {
	return wire.Refuse(req, kerr.TypedErrorForCode(n.code(err)), fmt.Sprintf("%.200s", err))
}

// changed returns the error of a change to the catalog. One that the disk cut short
// may have left directories behind.
func (n *Node) changed(err error) error {
	if _, ofTheDisk := errors.AsType[syscall.Errno](err); ofTheDisk {
		n.finishChangesLater()
	}
	return err
}

// coordinatorCode is code for a coordinator's error. Clients retry the one that
// stands for trouble with the disk.
func (n *Node) coordinatorCode(err error) int16 {
	if err == nil {
		return 0
	}
	if own, ok := errors.AsType[*kerr.Error](err); ok {
		return own.Code
	}
	if !isOffline(err) {
		n.logger.Error("coordinator error", "error", err)
		n.notice(err)
	}
	return kerr.CoordinatorNotAvailable.Code
}
