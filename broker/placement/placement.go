// Package placement chooses the brokers for a topic's new partitions as Kafka
// does, with or without racks, among those that a policy allows (KAFKA-13244).
// It keeps no state, and is safe for concurrent use.
package placement

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

var (
	// ErrInvalid means that a request makes no sense, whichever brokers are up.
	ErrInvalid = errors.New("invalid placement")
	// ErrTooFewBrokers means that fewer brokers are allowed than a partition has
	// replicas. The message gives both numbers.
	ErrTooFewBrokers = errors.New("too few brokers")
)

// RandomStart is the [Request.StartIndex] that keeps many small topics from all
// beginning on the same broker.
const RandomStart = -1

// A Broker is a candidate. Of the allowed ones, all have a rack or none has.
type Broker struct {
	ID   int32
	Rack string
}

// An Assignment lists each partition's replicas, the preferred leader first.
type Assignment [][]int32

// String returns what kafka-topics --replica-assignment takes: "0:1,1:2".
func (a Assignment) String() string {
	partitions := make([]string, len(a))
	for p, replicas := range a {
		ids := make([]string, len(replicas))
		for i, id := range replicas {
			ids[i] = strconv.Itoa(int(id))
		}
		partitions[p] = strings.Join(ids, ":")
	}
	return strings.Join(partitions, ",")
}

// A Request asks for a place for new partitions.
type Request struct {
	// Brokers are the candidates. Without racks, they lead in this order.
	Brokers []Broker
	// MayHost, unless nil, says whether a broker may host new partitions.
	MayHost func(Broker) bool
	// Partitions counts the new ones.
	Partitions        int
	ReplicationFactor int
	// StartIndex is Kafka's fixedStartIndex, or [RandomStart].
	StartIndex int
	// Existing is what the topic already has. The new leaders carry on its round,
	// whatever StartIndex says, as long as its first leader is still allowed.
	Existing Assignment
}

// Assign returns the replicas of the new partitions. Leaders go round the
// allowed brokers, and a partition uses no rack twice before it has used all. The
// result is the caller's, and the request is neither changed nor kept.
func Assign(req Request) (Assignment, error) {
	if req.Partitions < 1 || req.ReplicationFactor < 1 {
		return nil, fmt.Errorf("%w: %d partitions with replication factor %d: both must be at least 1",
			ErrInvalid, req.Partitions, req.ReplicationFactor)
	}
	r, err := newRing(req.Brokers, req.MayHost)
	if err != nil {
		return nil, err
	}
	n := len(r.brokers)
	if req.ReplicationFactor > n {
		return nil, fmt.Errorf("%w: replication factor %d, but only %d of %d brokers may host new partitions",
			ErrTooFewBrokers, req.ReplicationFactor, n, len(req.Brokers))
	}
	start, shift := r.origin(req)
	assignment := make(Assignment, req.Partitions)
	for i := range assignment {
		p := len(req.Existing) + i
		if p > 0 && p%n == 0 {
			shift++
		}
		assignment[i] = r.replicas((p+start)%n, shift, req.ReplicationFactor)
	}
	return assignment, nil
}

// A ring is the allowed brokers in the order in which they lead. Brokers with
// no rack count as one rack.
type ring struct {
	brokers []Broker
	racks   int
}

func newRing(brokers []Broker, allow func(Broker) bool) (ring, error) {
	seen := make(map[int32]bool, len(brokers))
	byRack := make(map[string][]Broker)
	for _, b := range brokers {
		switch {
		case b.ID < 0:
			return ring{}, fmt.Errorf("%w: broker id %d is negative", ErrInvalid, b.ID)
		case seen[b.ID]:
			return ring{}, fmt.Errorf("%w: broker %d is listed twice", ErrInvalid, b.ID)
		case allow == nil || allow(b):
			byRack[b.Rack] = append(byRack[b.Rack], b)
		}
		seen[b.ID] = true
	}
	switch rackless := byRack[""]; {
	case len(rackless) == 0:
		return ring{interleave(byRack), len(byRack)}, nil
	case len(byRack) == 1:
		return ring{rackless, 1}, nil
	default:
		return ring{}, fmt.Errorf("%w: broker %d has no rack, but others have", ErrInvalid, rackless[0].ID)
	}
}

// interleave takes the lowest id of each rack in turn, by the racks' names.
func interleave(byRack map[string][]Broker) []Broker {
	var rounds [][]Broker
	for _, name := range slices.Sorted(maps.Keys(byRack)) {
		rack := byRack[name]
		slices.SortFunc(rack, func(a, b Broker) int { return int(a.ID - b.ID) })
		for i, b := range rack {
			if i == len(rounds) {
				rounds = append(rounds, nil)
			}
			rounds[i] = append(rounds[i], b)
		}
	}
	return slices.Concat(rounds...)
}

// origin returns the index of partition 0's leader, and the first distance
// between a leader and its followers.
func (r ring) origin(req Request) (start, shift int) {
	if len(req.Existing) > 0 && len(req.Existing[0]) > 0 {
		if i := slices.IndexFunc(r.brokers, func(b Broker) bool { return b.ID == req.Existing[0][0] }); i >= 0 {
			return i, i
		}
	}
	n := len(r.brokers)
	if req.StartIndex < 0 {
		return rand.IntN(n), rand.IntN(n)
	}
	// Reduced by their periods, so that no sum overflows.
	return req.StartIndex % n, req.StartIndex % max(n-1, 1)
}

func (r ring) replicas(leader, shift, factor int) []int32 {
	n := len(r.brokers)
	ids := append(make([]int32, 0, factor), r.brokers[leader].ID)
	usedRacks := map[string]bool{r.brokers[leader].Rack: true}
	for k := shift * r.racks; len(ids) < factor; k++ {
		b := r.brokers[(leader+1+k%(n-1))%n]
		if !slices.Contains(ids, b.ID) && (!usedRacks[b.Rack] || len(usedRacks) == r.racks) {
			ids, usedRacks[b.Rack] = append(ids, b.ID), true
		}
	}
	return ids
}
