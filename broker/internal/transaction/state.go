package transaction

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
)

const (
	// lastEpoch is the highest that a producer gets, which leaves one for the markers
	// of its last transaction.
	lastEpoch = math.MaxInt16 - 1
	// maxPartitions and maxGroups keep a txnState small enough that its decision can
	// always be stored.
	maxPartitions = 50_000
	maxGroups     = 100
	// idleExpiry is how long an unused transactional id is remembered.
	idleExpiry = 7 * 24 * time.Hour
)

// A Producer is a producer id at one of its epochs.
type Producer struct {
	ID    int64 `json:"id"`
	Epoch int16 `json:"epoch"`
}

type phase string

const (
	idle       phase = "idle"
	ongoing    phase = "ongoing"
	committing phase = "committing"
	aborting   phase = "aborting"
	committed  phase = "committed"
	aborted    phase = "aborted"
)

// outcome returns the phase in which a transaction ends.
func outcome(commit bool) phase {
	if commit {
		return committed
	}
	return aborted
}

// A txnState is all that is stored about a transactional id. It is replaced
// whole, and its slices are never changed. Its methods decide, and do no I/O.
//
// The first release knows neither Bumped nor Began. It acts rightly without them,
// because a decision's Producer is always that of its markers.
type txnState struct {
	Producer Producer `json:"producer"`
	// Previous, unless nil, is what the same client was before, and may still think
	// that it is: it missed the answer that raised its epoch, or its transaction timed
	// out. A producer that a rival has fenced is never here.
	Previous *Producer     `json:"previous,omitempty"`
	Timeout  time.Duration `json:"timeout_ns,omitempty"`
	Phase    phase         `json:"phase,omitempty"`
	Since    time.Time     `json:"since,omitzero"` // when the phase began
	// Began and Bumped describe a transaction that is decided or over: when it was
	// opened, and whether its ending raised the epoch.
	Began      time.Time         `json:"began,omitzero"`
	Bumped     bool              `json:"bumped,omitempty"`
	Partitions []table.Partition `json:"partitions,omitempty"` // sorted
	Groups     []string          `json:"groups,omitempty"`     // sorted
}

func (st *txnState) known() bool { return st.Phase != "" }

func (st *txnState) isDecided() bool { return st.Phase == committing || st.Phase == aborting }

func (st *txnState) wasBefore(p Producer) bool { return st.Previous != nil && *st.Previous == p }

// check refuses any producer but the present one.
func (st *txnState) check(p Producer) error {
	switch {
	case !st.known() || p.ID != st.Producer.ID:
		return kerr.InvalidProducerIDMapping
	case p.Epoch != st.Producer.Epoch || p.Epoch > lastEpoch:
		return kerr.ProducerFenced
	}
	return nil
}

func (st *txnState) hasPartition(p table.Partition) bool {
	_, found := slices.BinarySearchFunc(st.Partitions, p, table.Partition.Compare)
	return found && st.Phase == ongoing
}

// lacking returns those of the partitions that are in no open transaction.
func (st *txnState) lacking(partitions []table.Partition) (absent []table.Partition) {
	for _, p := range partitions {
		if !st.hasPartition(p) {
			absent = append(absent, p)
		}
	}
	return absent
}

// extended returns the open transaction, or a new one, with more in it.
func (st *txnState) extended(partitions []table.Partition, groups []string) (txnState, error) {
	next := txnState{
		Producer: st.Producer, Previous: st.Previous, Timeout: st.Timeout, Phase: ongoing, Since: st.Since,
		Partitions: union(st.Partitions, partitions, table.Partition.Compare),
		Groups:     union(st.Groups, groups, cmp.Compare),
	}
	if len(next.Partitions) > maxPartitions || len(next.Groups) > maxGroups {
		return next, fmt.Errorf("a transaction has at most %d partitions and %d groups: %w", maxPartitions, maxGroups, kerr.InvalidRequest)
	}
	return next, nil
}

// decision returns the state that commits or aborts what is open, which may be nothing.
func (st *txnState) decision(commit bool, protocol Protocol, now time.Time) txnState {
	next := *st
	next.Phase = aborting
	if commit {
		next.Phase = committing
	}
	next.Began = now
	if st.Phase == ongoing {
		next.Began = st.Since
	}
	next.Bumped = protocol == SecondProtocol
	if next.Bumped {
		next.Previous = new(st.Producer)
		next.Producer.Epoch++
	}
	return next
}

// completed returns the state after a decision has been carried out.
func (st *txnState) completed() txnState {
	next := *st
	next.Phase = outcome(st.Phase == committing)
	next.Partitions = nil
	next.Groups = nil
	return next
}

// deadline returns when the coordinator has to act on the id by itself.
func (st *txnState) deadline() time.Time {
	switch {
	case st.isDecided():
		return time.Time{}
	case st.Phase == ongoing:
		return st.Since.Add(st.Timeout)
	}
	return st.Since.Add(idleExpiry)
}

func union[T comparable](a, b []T, compare func(T, T) int) []T {
	all := slices.Concat(a, b)
	slices.SortFunc(all, compare)
	return slices.Compact(all)
}
