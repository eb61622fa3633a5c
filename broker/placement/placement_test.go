package placement_test

import (
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/broker/placement"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can still choose another
	os.Exit(m.Run())
}

// brokers numbers them from 0, with a letter for each one's rack, or a dot.
func brokers(racks string) (all []placement.Broker) {
	for id, rack := range racks {
		all = append(all, placement.Broker{ID: int32(id), Rack: strings.Trim(string(rack), ".")})
	}
	return all
}

func assign(t require.TestingT, req placement.Request) placement.Assignment {
	a, err := placement.Assign(req)
	require.NoError(t, err)
	require.Len(t, a, req.Partitions)
	return a
}

func TestKafkasExamples(t *testing.T) {
	for _, test := range []struct {
		racks string
		want  string
	}{
		{".....", "012 123 234 340 401 023 134 240 301 412"},
		{"accbba", "031 315 154 542 420 203 042"},
		// With one replica the assignment shows the order of the brokers.
		{"accbba", "0 3 1 5 4 2"},
		{"accbb", "0 3 1 4 2"},
		{"aaabbbccc", "0 3 6 1 4 7 2 5 8"},
	} {
		want := strings.Fields(test.want)
		a := assign(t, placement.Request{Brokers: brokers(test.racks), Partitions: len(want), ReplicationFactor: len(want[0])})
		require.Equal(t, test.want, strings.NewReplacer(":", "", ",", " ").Replace(a.String()))
	}
}

// spread returns the difference between the most and the fewest that any of the
// brokers has among the first replicas of each partition.
func spread(a placement.Assignment, among []placement.Broker, first int) int {
	counts := make([]int, len(among))
	for _, ids := range a {
		for i, b := range among {
			if slices.Contains(ids[:first], b.ID) {
				counts[i]++
			}
		}
	}
	return slices.Max(counts) - slices.Min(counts)
}

func racksOf(ids []int32, all []placement.Broker) int {
	racks := make(map[string]bool)
	for _, id := range ids {
		racks[all[id].Rack] = true
	}
	return len(racks)
}

func TestKafkasRackProperties(t *testing.T) {
	for _, test := range []struct {
		racks                         string
		partitions, factor, wantRacks int
		evenReplicas                  bool
	}{
		{"abbcca", 6, 3, 3, true},
		{"abbcca", 12, 2, 2, true},
		{"aaabcc", 12, 3, 3, false},
		{"abbbcc", 6, 5, 3, false},
		{"abbbcc", 6, 2, 2, false},
		{"aaaaaa", 6, 3, 1, true},
	} {
		all := brokers(test.racks)
		for start := range all {
			a := assign(t, placement.Request{Brokers: all, Partitions: test.partitions, ReplicationFactor: test.factor, StartIndex: start})
			for _, ids := range a {
				require.Equal(t, test.wantRacks, racksOf(ids, all), "%+v", test)
			}
			require.Zero(t, spread(a, all, 1), "%+v", test)
			if test.evenReplicas {
				require.Zero(t, spread(a, all, test.factor), "%+v", test)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	five := brokers(".....")
	for reason, req := range map[string]placement.Request{
		"replication factor 0":     {Brokers: five, Partitions: 1},
		"0 partitions":             {Brokers: five, ReplicationFactor: 1},
		"broker 1 has no rack":     {Brokers: brokers("a.b"), Partitions: 1, ReplicationFactor: 1},
		"broker 0 is listed twice": {Brokers: append(brokers(".."), five[0]), Partitions: 1, ReplicationFactor: 1},
		"broker id -1 is negative": {Brokers: []placement.Broker{{ID: -1}}, Partitions: 1, ReplicationFactor: 1},
	} {
		_, err := placement.Assign(req)
		require.ErrorIs(t, err, placement.ErrInvalid)
		require.ErrorContains(t, err, reason)
	}
	for reason, req := range map[string]placement.Request{
		"factor 6, but only 5 of 5": {Brokers: five, Partitions: 1, ReplicationFactor: 6},
		"factor 3, but only 2 of 5": {Brokers: five, Partitions: 1, ReplicationFactor: 3, MayHost: func(b placement.Broker) bool { return b.ID < 2 }},
		"factor 1, but only 0 of 0": {Partitions: 1, ReplicationFactor: 1, StartIndex: placement.RandomStart},
	} {
		_, err := placement.Assign(req)
		require.ErrorIs(t, err, placement.ErrTooFewBrokers)
		require.ErrorContains(t, err, reason)
	}
}

func TestAnyAssignmentAvoidsFilteredBrokersAndSpreadsLeaders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := brokers(rapid.StringMatching(`\.{1,12}|[a-d]{1,12}`).Draw(t, "racks"))
		ids := rapid.SliceOfNDistinct(rapid.Int32Range(0, int32(len(all)-1)), 1, -1, rapid.ID).Draw(t, "allowed")
		allow := func(b placement.Broker) bool { return slices.Contains(ids, b.ID) }
		allowed := slices.DeleteFunc(slices.Clone(all), func(b placement.Broker) bool { return !allow(b) })
		req := placement.Request{
			Brokers:           rapid.Permutation(all).Draw(t, "order"),
			MayHost:           allow,
			ReplicationFactor: rapid.IntRange(1, len(ids)).Draw(t, "factor"),
			StartIndex:        rapid.IntRange(placement.RandomStart, math.MaxInt).Draw(t, "start"),
		}
		for _, req.Partitions = range rapid.SliceOfN(rapid.IntRange(1, 30), 1, 3).Draw(t, "growth") {
			req.Existing = append(req.Existing, assign(t, req)...)
			require.LessOrEqual(t, spread(req.Existing, allowed, 1), 1)
		}
		for _, replicas := range req.Existing {
			require.Subset(t, ids, replicas)
			require.Len(t, slices.Compact(slices.Sorted(slices.Values(replicas))), req.ReplicationFactor)
			require.Equal(t, min(req.ReplicationFactor, racksOf(ids, all)), racksOf(replicas, all))
		}
	})
}

func ExampleAssign() {
	a, err := placement.Assign(placement.Request{
		Brokers:           []placement.Broker{{ID: 0}, {ID: 1}, {ID: 2}, {ID: 3}},
		MayHost:           func(b placement.Broker) bool { return b.ID != 3 },
		Partitions:        6,
		ReplicationFactor: 2,
	})
	fmt.Println(a, err)
	// Output: 0:1,1:2,2:0,0:2,1:0,2:1 <nil>
}
