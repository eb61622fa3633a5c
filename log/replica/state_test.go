package replica_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log/replica"
)

// parseState reads "replicas/in sync/eligible/leader/minimum", with a digit for each replica.
func parseState(text string) replica.State {
	fields := strings.Split(text, "/")
	s := replica.State{Version: 10, Epoch: 5, Leader: replica.None}
	s.Replicas, s.InSync, s.Eligible = ids(fields[0]), ids(fields[1]), ids(fields[2])
	if fields[3] != "" {
		s.Leader = ids(fields[3])[0]
	}
	s.MinInSync = int(ids(fields[4])[0])
	return s
}

func ids(digits string) (all []int32) {
	for _, digit := range digits {
		all = append(all, digit-'0')
	}
	return all
}

func up(digits string) func(int32) bool {
	return func(id int32) bool { return slices.Contains(ids(digits), id) }
}

func TestEachChangeOfAState(t *testing.T) {
	type (
		state  = replica.State
		change = func(state) state
	)
	const (
		nothing = iota
		version
		epoch
	)
	accept := func(version int64, inSync, alive string) change {
		return func(s state) state {
			return s.Accept(replica.Proposal{Version: version, InSync: ids(inSync)}, up(alive))
		}
	}
	down := func(id int32) change { return func(s state) state { return s.Down(id) } }
	restarted := func(id int32, intact bool) change { return func(s state) state { return s.Restarted(id, intact) } }
	elect := func(alive string) change { return func(s state) state { return s.Elect(up(alive)) } }
	unclean := func(alive string) change { return func(s state) state { return s.ElectUnclean(up(alive)) } }
	handOver := func(id int32) change { return func(s state) state { return s.HandOver(id) } }
	reassigned := func(to string) change { return func(s state) state { return s.Reassigned(ids(to)) } }
	minimum := func(n int) change { return func(s state) state { return s.WithMinInSync(n) } }

	for name, c := range map[string]struct {
		from   string
		change change
		to     string
		raises int
	}{
		"a proposal adds":                    {"123/12//1/2", accept(10, "312", "123"), "123/123//1/2", version},
		"a proposal removes":                 {"123/123//1/2", accept(10, "13", "123"), "123/13//1/2", version},
		"a proposal goes below the minimum":  {"123/123//1/2", accept(10, "1", "123"), "123/1/23/1/2", version},
		"a proposal regains the minimum":     {"123/1/23/1/2", accept(10, "13", "123"), "123/13//1/2", version},
		"a proposal of one that is down":     {"123/12//1/2", accept(10, "123", "1"), "123/12//1/2", version},
		"a proposal of a stranger":           {"123/12//1/2", accept(10, "124", "1234"), "123/12//1/2", version},
		"a late proposal":                    {"123/12//1/2", accept(9, "123", "123"), "123/12//1/2", nothing},
		"a proposal without the leader":      {"123/12//1/2", accept(10, "23", "123"), "123/12//1/2", nothing},
		"a follower goes down":               {"123/123//1/2", down(2), "123/13//1/2", version},
		"the leader goes down":               {"123/123//1/2", down(1), "123/23///2", epoch},
		"the last goes down":                 {"123/1/2/1/2", down(1), "123//12//2", epoch},
		"one goes down that is out of sync":  {"123/12//1/2", down(3), "123/12//1/2", version},
		"a stranger goes down":               {"123/12//1/2", down(4), "123/12//1/2", nothing},
		"the leader restarts intact":         {"123/123//1/2", restarted(1, true), "123/123//1/2", epoch},
		"a follower restarts intact":         {"123/123//1/2", restarted(2, true), "123/123//1/2", epoch},
		"a follower restarts with a loss":    {"123/12//1/2", restarted(2, false), "123/1//1/2", epoch},
		"the last restarts with a loss":      {"123/1/2/1/2", restarted(1, false), "123//2//2", epoch},
		"an eligible one restarts with loss": {"123/1/23/1/2", restarted(2, false), "123/1/3/1/2", epoch},
		"a stranger restarts":                {"123/123//1/2", restarted(4, false), "123/123//1/2", nothing},
		"the preferred one is elected":       {"321/123///2", elect("12"), "321/123//2/2", epoch},
		"in sync comes before eligible":      {"123/3/1//2", elect("123"), "123/3/1/3/2", epoch},
		"an eligible one is elected":         {"123//23//2", elect("13"), "123/3/2/3/2", epoch},
		"no safe one is up":                  {"123//2//2", elect("13"), "123//2//2", nothing},
		"a leader is not replaced":           {"123/123//3/2", elect("12"), "123/123//3/2", nothing},
		"an unclean election":                {"123//2//2", unclean("13"), "123/1//1/2", epoch},
		"an unclean election is not needed":  {"123//2//2", unclean("123"), "123/2//2/2", epoch},
		"an unclean election of nobody":      {"123//2//2", unclean(""), "123//2//2", nothing},
		"a hand-over":                        {"123/12//1/2", handOver(2), "123/12//2/2", epoch},
		"a hand-over to the leader":          {"123/12//1/2", handOver(1), "123/12//1/2", nothing},
		"a hand-over to one out of sync":     {"123/1/2/1/2", handOver(2), "123/1/2/1/2", nothing},
		"a replica is added":                 {"123/123//1/2", reassigned("1234"), "1234/123//1/2", version},
		"a follower is dropped":              {"123/123//1/2", reassigned("12"), "12/12//1/2", epoch},
		"the leader is dropped":              {"123/123//1/2", reassigned("23"), "23/23///2", epoch},
		"the last safe one would be dropped": {"123/1/2/1/2", reassigned("34"), "123/1/2/1/2", nothing},
		"the replicas stay":                  {"123/123//1/2", reassigned("123"), "123/123//1/2", nothing},
		"a lower minimum ends eligibility":   {"123/1/2/1/2", minimum(1), "123/1//1/1", version},
		"a higher minimum keeps it":          {"123/1/2/1/2", minimum(3), "123/1/2/1/3", version},
		"the minimum stays":                  {"123/1/2/1/2", minimum(2), "123/1/2/1/2", nothing},
	} {
		t.Run(name, func(t *testing.T) {
			from, want := parseState(c.from), parseState(c.to)
			got := c.change(from)
			require.Equal(t, parseState(c.from), from, "no slice is changed")
			require.Equal(t, c.raises >= version, got.Version > from.Version)
			require.Equal(t, c.raises == epoch, got.Epoch > from.Epoch)
			want.Version, want.Epoch = got.Version, got.Epoch
			require.Equal(t, fmt.Sprint(want), fmt.Sprint(got))

			stored, err := json.Marshal(got)
			require.NoError(t, err)
			var loaded state
			require.NoError(t, json.Unmarshal(stored, &loaded))
			require.Equal(t, got, loaded)
		})
	}
}

func TestTheMinimumIsAtLeastOneAndAtMostAll(t *testing.T) {
	for text, want := range map[string]bool{"123/12//1/2": true, "123/1//1/2": false, "1/1//1/2": true, "12/1//1/3": false, "123//1//0": false} {
		require.Equal(t, want, parseState(text).CanCommit(), text)
	}
}
