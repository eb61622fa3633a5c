package kafka

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
)

// transactionCode is coordinatorCode, except that a client too old to know
// PRODUCER_FENCED gets INVALID_PRODUCER_EPOCH.
func (n *Node) transactionCode(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		err = kerr.InvalidProducerEpoch
	}
	return n.coordinatorCode(err)
}

func (n *Node) initProducerID(req *kmsg.InitProducerIDRequest) kmsg.Response {
	var (
		p   transaction.Producer
		was *transaction.Producer
		err error
	)
	if req.ProducerID >= 0 {
		was = &transaction.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	}
	if req.TransactionalID == nil {
		p, err = n.transactions.NewProducer()
	} else {
		p, err = n.transactions.Init(*req.TransactionalID, millis(req.TransactionTimeoutMillis), was)
	}
	if err != nil {
		p = transaction.Producer{ID: -1, Epoch: -1}
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: n.transactionCode(err, req.Version >= 4), ProducerID: p.ID, ProducerEpoch: p.Epoch}
}

// addPartitionsToTxn adds all the partitions or none.
func (n *Node) addPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	var (
		partitions []table.Partition
		outcome    error
	)
	resp := kmsg.NewPtrAddPartitionsToTxnResponse()
	for _, t := range req.Topics {
		topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			_, err := n.catalog.Log(t.Topic, p)
			if err != nil {
				outcome = kerr.OperationNotAttempted
			}
			partitions = append(partitions, table.Partition{Topic: t.Topic, Index: p})
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: p, ErrorCode: n.code(err)})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	if outcome == nil {
		outcome = n.transactions.Add(req.TransactionalID, transaction.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, partitions, nil)
	}
	code := n.transactionCode(outcome, req.Version >= 2)
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			t.Partitions[i].ErrorCode = cmp.Or(p.ErrorCode, code)
		}
	}
	return resp
}

func (n *Node) addOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	err := group.CheckName(req.Group)
	if err == nil {
		err = n.transactions.Add(req.TransactionalID, transaction.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, nil, []string{req.Group})
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: n.transactionCode(err, req.Version >= 2)}
}

func (n *Node) endTxn(req *kmsg.EndTxnRequest) kmsg.Response {
	err := n.transactions.End(req.TransactionalID, transaction.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, req.Commit)
	return &kmsg.EndTxnResponse{ErrorCode: n.transactionCode(err, req.Version >= 2)}
}
