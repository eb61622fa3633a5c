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

// noProducer is what an answer with an error has.
var noProducer = transaction.Producer{ID: -1, Epoch: -1}

// announceTransactions finalizes the feature without which clients keep to the first protocol.
func announceTransactions(resp *kmsg.ApiVersionsResponse, version int16) {
	const name, level = "transaction.version", 2
	// Clients before version 4 cannot read a feature whose lowest level is 0.
	if version >= 4 {
		resp.SupportedFeatures = []kmsg.ApiVersionsResponseSupportedFeature{{Name: name, MaxVersion: level}}
	}
	resp.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{{Name: name, MinVersionLevel: level, MaxVersionLevel: level}}
	resp.FinalizedFeaturesEpoch = 0 // The level never changes.
}

func protocolIf(isSecond bool) transaction.Protocol {
	if isSecond {
		return transaction.SecondProtocol
	}
	return transaction.FirstProtocol
}

// transactionCode is coordinatorCode, except that a client too old to know
// PRODUCER_FENCED gets INVALID_PRODUCER_EPOCH.
func (n *Node) transactionCode(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		err = kerr.InvalidProducerEpoch
	}
	return n.coordinatorCode(err)
}

// abortableIf gives INVALID_TXN_STATE to a client too old to know TRANSACTION_ABORTABLE.
func abortableIf(knowsAbortable bool, err error) error {
	if !knowsAbortable && errors.Is(err, kerr.TransactionAbortable) {
		return kerr.InvalidTxnState
	}
	return err
}

func (n *Node) initProducerID(req *kmsg.InitProducerIDRequest) kmsg.Response {
	p, err := n.initProducer(req)
	if err != nil {
		p = noProducer
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: n.transactionCode(err, req.Version >= 4), ProducerID: p.ID, ProducerEpoch: p.Epoch}
}

func (n *Node) initProducer(req *kmsg.InitProducerIDRequest) (transaction.Producer, error) {
	was := &transaction.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	switch {
	case *was == noProducer:
		was = nil
	case was.ID == noProducer.ID || was.Epoch == noProducer.Epoch:
		return noProducer, kerr.InvalidRequest
	}
	if req.TransactionalID == nil {
		return n.scope.newProducer()
	}
	return n.transactions().Init(*req.TransactionalID, millis(req.TransactionTimeoutMillis), was)
}

// addPartitionsToTxn answers a client, or from version 4 a broker that asks for many.
func (n *Node) addPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	resp := kmsg.NewPtrAddPartitionsToTxnResponse()
	for _, x := range req.Transactions {
		resp.Transactions = append(resp.Transactions, n.addPartitions(x, true))
	}
	if req.Version >= 4 {
		return resp
	}
	only := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch}
	for _, t := range req.Topics {
		only.Topics = append(only.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(t))
	}
	for _, t := range n.addPartitions(only, req.Version >= 2).Topics {
		topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// addPartitions adds all the partitions or none, or only says which have been added.
func (n *Node) addPartitions(x kmsg.AddPartitionsToTxnRequestTransaction, knowsFenced bool) kmsg.AddPartitionsToTxnResponseTransaction {
	var partitions []table.Partition
	var offline error
	refused := map[table.Partition]int16{}
	for _, t := range x.Topics {
		for _, index := range t.Partitions {
			p := table.Partition{Topic: t.Topic, Index: index}
			partitions = append(partitions, p)
			if err := n.scope.checkPartition(p); isGone(err) {
				refused[p] = n.code(err)
			} else {
				offline = cmp.Or(offline, err)
			}
		}
	}
	var outcome error
	producer := transaction.Producer{ID: x.ProducerID, Epoch: x.ProducerEpoch}
	switch {
	case len(refused) > 0:
		outcome = kerr.OperationNotAttempted
	case offline != nil:
		// Most clients retry only a coordinator's code here, and only if every partition has it.
		outcome = offline
	case x.VerifyOnly:
		var absent []table.Partition
		absent, outcome = n.transactions().Admit(x.TransactionalID, producer, partitions, transaction.FirstProtocol)
		for _, p := range absent {
			refused[p] = kerr.TransactionAbortable.Code
		}
	default:
		outcome = n.transactions().Add(x.TransactionalID, producer, partitions, nil)
	}

	code := n.transactionCode(outcome, knowsFenced)
	// Kafka repeats the request when it has one answer for all, and otherwise names each partition once.
	isUniform := len(refused) == 0 && !x.VerifyOnly
	seen := set[table.Partition]{}
	answer := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: x.TransactionalID}
	for _, t := range x.Topics {
		topic := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			if p := (table.Partition{Topic: t.Topic, Index: index}); isUniform || seen.add(p) {
				topic.Partitions = append(topic.Partitions,
					kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: index, ErrorCode: cmp.Or(refused[p], code)})
			}
		}
		if isUniform || len(topic.Partitions) > 0 {
			answer.Topics = append(answer.Topics, topic)
		}
	}
	return answer
}

func (n *Node) addOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	err := group.CheckName(req.Group)
	if err == nil {
		err = n.transactions().Add(req.TransactionalID, transaction.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, nil, []string{req.Group})
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: n.transactionCode(err, req.Version >= 2)}
}

// commitInTransaction runs store while the request's transaction has its group and cannot end.
// A request that names no partition which exists opens no transaction.
func (n *Node) commitInTransaction(req *kmsg.TxnOffsetCommitRequest, store func(*group.Coordinator) error) (code int16) {
	if !n.namesAPartition(req) {
		return 0
	}
	// A group that cannot exist would keep its transaction from ending.
	err := group.CheckName(req.Group)
	if err == nil {
		producer := transaction.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
		c := n.scope.coordinators()
		err = c.Transactions.Within(req.TransactionalID, producer, req.Group, protocolIf(req.Version >= 5), func() error { return store(c.Groups) })
	}
	return n.transactionCode(abortableIf(req.Version >= 4, err), false)
}

func (n *Node) namesAPartition(req *kmsg.TxnOffsetCommitRequest) bool {
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if n.hasPartition(table.Partition{Topic: t.Topic, Index: p.Partition}) {
				return true
			}
		}
	}
	return false
}

func (n *Node) endTxn(req *kmsg.EndTxnRequest) kmsg.Response {
	producer := transaction.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	next, err := n.transactions().End(req.TransactionalID, producer, req.Commit, protocolIf(req.Version >= 5))
	if err != nil {
		next = noProducer
	}
	return &kmsg.EndTxnResponse{ErrorCode: n.transactionCode(err, req.Version >= 2), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}
