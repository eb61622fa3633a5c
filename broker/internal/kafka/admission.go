package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// An admission says which of a Produce request's batches their transaction allows.
// The zero value allows all.
type admission struct {
	protocol transaction.Protocol
	// refusal, unless nil, is for the whole request.
	refusal error
	refused map[table.Partition]error
	// leaderEpochs are those in which the coordinator was asked.
	leaderEpochs map[table.Partition]int32
}

// admit asks the coordinator once about all the transactional batches of a request.
// It passes over those that will fail anyway.
func (n *Node) admit(ctx context.Context, req *kmsg.ProduceRequest) admission {
	var (
		producer     transaction.Producer
		leaderEpochs map[table.Partition]int32
	)
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			b, rest, err := record.Split(p.Records)
			if err != nil || len(rest) > 0 || !b.IsTransactional() || b.IsControl() || b.ProducerID() < 0 {
				continue
			}
			// The first release took these batches up to version 8, by their producer id alone.
			if req.TransactionID == nil && req.Version <= 8 && n.member == nil {
				return admission{}
			}
			if req.TransactionID == nil {
				return admission{refusal: kerr.TransactionalIDAuthorizationFailed}
			}
			leader, err := n.findLeader(producedTo(req, t), p.Partition, lead.NoEpoch)
			if err != nil {
				continue
			}
			sender := transaction.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}
			if len(leaderEpochs) > 0 && sender != producer {
				return admission{refusal: kerr.InvalidProducerIDMapping}
			}
			producer = sender
			if leaderEpochs == nil {
				leaderEpochs = map[table.Partition]int32{}
			}
			leaderEpochs[table.Partition{Topic: leader.Topic, Index: p.Partition}] = leader.Epoch
		}
	}
	if len(leaderEpochs) == 0 || req.Acks < -1 || req.Acks > 1 {
		return admission{}
	}

	a := admission{protocol: protocolIf(req.Version >= 12), refused: map[table.Partition]error{}, leaderEpochs: leaderEpochs}
	refused, err := n.scope.admit(ctx, *req.TransactionID, producer, leaderEpochs, a.protocol)
	if err != nil {
		refused = slices.Collect(maps.Keys(leaderEpochs))
	} else {
		err = kerr.TransactionAbortable
	}
	err = n.produceError(err, req.Version)
	for _, p := range refused {
		a.refused[p] = err
	}
	return a
}

// produceError turns a coordinator's error into one that a producer expects of a partition.
func (n *Node) produceError(err error, version int16) error {
	code := kerr.ErrorForCode(n.transactionCode(abortableIf(version >= 11, err), false))
	if errors.Is(code, kerr.CoordinatorNotAvailable) || errors.Is(code, kerr.NotCoordinator) {
		return errUnverified
	}
	return code
}

// errUnverified has the code that every producer retries without looking for a new leader.
var errUnverified = fmt.Errorf("the transaction coordinator is not available: %w", kerr.NotEnoughReplicas)

// check returns why a batch is refused.
func (a admission) check(leader lead.Leader, b record.Batch) error {
	if a.refusal != nil || !b.IsTransactional() {
		return a.refusal
	}
	p := table.Partition{Topic: leader.Topic, Index: leader.Partition}
	if epoch, wasAsked := a.leaderEpochs[p]; leader.IsReplicated() && !b.IsControl() && b.ProducerID() >= 0 && (!wasAsked || epoch != leader.Epoch) {
		return log.ErrNotLeader
	}
	return a.refused[p]
}

// needsFirstSequence reports whether a log that does not know a batch's producer must take only
// sequence 0. Each transaction of the second protocol has an epoch of its own, and so begins with
// that. The log would otherwise take a second batch whose first it had refused.
func (a admission) needsFirstSequence(b record.Batch) bool {
	return a.protocol == transaction.SecondProtocol && b.IsTransactional()
}
