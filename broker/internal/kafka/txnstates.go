package kafka

import (
	"regexp"
	"regexp/syntax"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/transaction"
)

// maxPatternSize bounds the memory of a compiled pattern, and the time of each match. It holds
// for the text, and for the pattern with its counted repeats written out.
const maxPatternSize = 4096

// A transactionFilter is the conditions of a ListTransactions request.
type transactionFilter struct {
	producers set[int64]
	states    set[string]
	// beganBefore and pattern count only if they are not nil.
	beganBefore *int64
	pattern     *regexp.Regexp
}

func newTransactionFilter(req *kmsg.ListTransactionsRequest, now time.Time) (*transactionFilter, error) {
	f := &transactionFilter{producers: set[int64]{}, states: set[string]{}}
	for _, id := range req.ProducerIDFilters {
		f.producers.add(id)
	}
	for _, state := range req.StateFilters {
		f.states.add(state)
	}
	if req.DurationFilterMillis >= 0 {
		f.beganBefore = new(now.UnixMilli() - req.DurationFilterMillis)
	}
	if req.TransactionalIDPattern == nil || *req.TransactionalIDPattern == "" {
		return f, nil
	}
	var err error
	f.pattern, err = compilePattern(*req.TransactionalIDPattern)
	return f, err
}

func compilePattern(text string) (*regexp.Regexp, error) {
	if len(text) > maxPatternSize {
		return nil, kerr.InvalidRegularExpression
	}
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil || expandedSize(parsed) > maxPatternSize {
		return nil, kerr.InvalidRegularExpression
	}
	pattern, err := regexp.Compile(text)
	if err != nil {
		return nil, kerr.InvalidRegularExpression
	}
	pattern.Longest() // so that a match of the whole id is found, if there is one
	return pattern, nil
}

// expandedSize counts a pattern's characters and classes. The parser has refused repeats
// that multiply to more than 1,000.
func expandedSize(re *syntax.Regexp) (size int) {
	if re.Op == syntax.OpLiteral {
		return len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += expandedSize(sub)
	}
	return max(size, 1) * max(re.Min, re.Max, 1)
}

func (f *transactionFilter) passes(d transaction.Description) bool {
	_, hasProducer := f.producers[d.Producer.ID]
	_, hasState := f.states[d.State]
	switch {
	case len(f.producers) > 0 && !hasProducer, len(f.states) > 0 && !hasState:
		return false
	case f.beganBefore != nil && startTimestamp(d) >= *f.beganBefore:
		return false
	}
	return f.pattern == nil || f.pattern.FindString(d.ID) == d.ID
}

func startTimestamp(d transaction.Description) int64 {
	if d.Began.IsZero() {
		return -1
	}
	return d.Began.UnixMilli()
}

func (n *Node) listTransactions(req *kmsg.ListTransactionsRequest) kmsg.Response {
	filter, err := newTransactionFilter(req, time.Now())
	var all []transaction.Description
	if err == nil {
		all, err = n.transactions().List()
		err = n.unlessElsewhere(err)
	}
	resp := &kmsg.ListTransactionsResponse{ErrorCode: n.coordinatorCode(err)}
	if err != nil {
		return resp
	}
	for state := range filter.states {
		if !transaction.IsState(state) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, state)
		}
	}
	for _, d := range all {
		if filter.passes(d) {
			resp.TransactionStates = append(resp.TransactionStates,
				kmsg.ListTransactionsResponseTransactionState{TransactionalID: d.ID, ProducerID: d.Producer.ID, TransactionState: d.State})
		}
	}
	return resp
}

func (n *Node) describeTransactions(req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeTransactionsResponse()
	seen := set[string]{}
	for _, id := range req.TransactionalIDs {
		if seen.add(id) {
			resp.TransactionStates = append(resp.TransactionStates, n.describeTransaction(id))
		}
	}
	return resp
}

func (n *Node) describeTransaction(id string) kmsg.DescribeTransactionsResponseTransactionState {
	d, err := n.transactions().Describe(id)
	if err != nil {
		return kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: n.coordinatorCode(err)}
	}
	state := kmsg.DescribeTransactionsResponseTransactionState{
		TransactionalID: id, State: d.State, TimeoutMillis: int32(d.Timeout.Milliseconds()), StartTimestamp: startTimestamp(d),
		ProducerID: d.Producer.ID, ProducerEpoch: d.Producer.Epoch,
	}
	for _, p := range d.Partitions {
		if len(state.Topics) == 0 || state.Topics[len(state.Topics)-1].Topic != p.Topic {
			state.Topics = append(state.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: p.Topic})
		}
		topic := &state.Topics[len(state.Topics)-1]
		topic.Partitions = append(topic.Partitions, p.Index)
	}
	return state
}
