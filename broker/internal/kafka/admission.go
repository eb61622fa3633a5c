package kafka

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/internal/seam"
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
}

// admit asks the coordinator once about all the transactional batches of a request.
// It passes over those that will fail anyway.
func (n *Node) admit(req *kmsg.ProduceRequest) admission {
	var (
		producer   transaction.Producer
		partitions []table.Partition
	)
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			b, rest, err := record.Split(p.Records)
			if err != nil || len(rest) > 0 || !b.IsTransactional() || b.IsControl() || b.ProducerID() < 0 {
				continue
			}
			// The first release took these batches up to version 8, by their producer id alone.
			if req.TransactionID == nil && req.Version <= 8 {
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
			if len(partitions) > 0 && sender != producer {
				return admission{refusal: kerr.InvalidProducerIDMapping}
			}
			producer = sender
			partitions = append(partitions, table.Partition{Topic: leader.Topic, Index: p.Partition})
		}
	}
	if len(partitions) == 0 || req.Acks < -1 || req.Acks > 1 {
		return admission{}
	}

	a := admission{protocol: protocolIf(req.Version >= 12), refused: map[table.Partition]error{}}
	refused, err := n.transactions.Admit(*req.TransactionID, producer, partitions, a.protocol)
	if err != nil {
		refused = partitions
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

// submit starts to append a batch, unless it is refused.
func (a admission) submit(l *log.Log, p table.Partition, b record.Batch) (*log.Pending, error) {
	switch {
	case a.refusal != nil:
		return nil, a.refusal
	case !b.IsTransactional():
	case a.refused[p] != nil:
		return nil, a.refused[p]
	case a.protocol == transaction.SecondProtocol:
		// Each transaction has an epoch of its own, and so begins with sequence 0. A log that does
		// not know the producer would otherwise take a second batch whose first it had refused.
		return seam.SubmitFromFirstSequence(l, b).(*log.Pending), nil
	}
	return l.SubmitBatch(b), nil
}
