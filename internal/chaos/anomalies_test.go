package chaos

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// soundHistory has all that is legal and looks odd: sends of unknown outcome that are there and are
// not, a gap for an aborted copy, a session that starts over, and a commit that takes effect late.
func soundHistory() *history {
	in, out := place{"in", 0}, place{"out", 0}
	a, b, c := entry{in, 0, "a"}, entry{in, 1, "b"}, entry{in, 2, "c"}
	a2, b2, c2 := entry{out, 2, "a2"}, entry{out, 3, "b2"}, entry{out, 5, "c2"}
	return &history{
		sends: []*send{
			{entry: a, producer: "p", outcome: done},
			{entry: entry{in, noOffset, "b"}, producer: "p"},
			{entry: c, producer: "p", outcome: done},
			{entry: entry{in, noOffset, "d"}, producer: "p"},
			{entry: entry{out, 0, "a1"}, producer: "q", transaction: "t1", outcome: failed, source: "a"},
			{entry: a2, producer: "q", transaction: "t2", source: "a"},
			{entry: b2, producer: "q", transaction: "t2", source: "b"},
			{entry: c2, producer: "q", transaction: "t3", outcome: done, source: "c"},
		},
		polls: []poll{
			{entry: a, session: "s1", group: "g"}, {entry: b, session: "s1", group: "g"},
			{entry: b, session: "s2", group: "g"}, {entry: c, session: "s2", group: "g"},
			{entry: b2, session: "t3", transaction: "t3"}, {entry: c2, session: "s3"},
		},
		commits:       []commit{{noOffset, 1, done}, {1, 2, unknown}, {1, 3, done}, {2, 4, done}, {1, 5, unknown}},
		final:         map[place][]entry{in: {a, b, c}, out: {a2, b2, c2}},
		copies:        map[string]string{"in": "out"},
		subscriptions: map[string][]string{"g": {"in"}},
	}
}

func TestASoundHistoryPasses(t *testing.T) { require.Empty(t, check(soundHistory())) }

func TestEachAnomalyIsCaught(t *testing.T) {
	in, out := place{"in", 0}, place{"out", 0}
	polled := func(transaction string, entries ...entry) func(*history) {
		return func(h *history) {
			for _, e := range entries {
				h.polls = append(h.polls, poll{entry: e, session: "new", transaction: transaction})
			}
		}
	}
	sent := func(s send) func(*history) { return func(h *history) { h.sends = append(h.sends, &s) } }
	for name, c := range map[string]struct {
		spoil func(*history)
		want  anomaly
	}{
		"an offset that is acknowledged twice": {sent(send{entry: entry{in, 2, "e"}}), twoValues},
		"a value that is polled elsewhere":     {polled("", entry{in, 7, "a"}), twoOffsets},
		"a value that is stored elsewhere":     {func(h *history) { h.sends[0].offset = 7 }, twoOffsets},
		"an acknowledged value is gone":        {sent(send{entry: entry{in, 7, "e"}, outcome: done}), lostWrite},
		"a polled value is gone":               {polled("", entry{in, 3, "d"}), lostWrite},
		"a group misses a value":               {func(h *history) { h.polls[0].group = "other" }, unseen},
		"an aborted value is polled":           {polled("", entry{out, 0, "a1"}), abortedRead},
		"a failed value is stored":             {func(h *history) { h.sends[5].outcome = failed }, abortedRead},
		"a value comes from nowhere":           {polled("", entry{in, 7, "z"}), phantom},
		"a value comes from another partition": {polled("", entry{out, 7, "d"}), phantom},
		"a poll skips":                         {polled("", entry{in, 0, "a"}, entry{in, 2, "c"}), pollSkip},
		"a poll goes back":                     {polled("", entry{in, 1, "b"}, entry{in, 0, "a"}), pollBack},
		"a poll repeats":                       {polled("", entry{in, 1, "b"}, entry{in, 1, "b"}), pollBack},
		"sends are reordered":                  {func(h *history) { h.sends[0], h.sends[1] = h.sends[1], h.sends[0] }, sendBack},
		"a transaction lacks a send":           {sent(send{entry: entry{out, noOffset, "e"}, transaction: "t2"}), torn},
		"two transactions read each other":     {polled("t2", entry{out, 5, "c2"}), readCycle},
		"a transaction reads itself":           {polled("t2", entry{out, 2, "a2"}), readCycle},
		"a value is copied twice":              {func(h *history) { h.sends[6].source = "a" }, inexactCopy},
		"the last value is not copied":         {func(h *history) { h.final[in] = append(h.final[in], entry{in, 3, "d"}); h.subscriptions = nil }, inexactCopy},
		"an offset goes back":                  {func(h *history) { h.commits = append(h.commits, commit{3, 6, done}) }, lostCommit},
		"a client notices a truncation":        {func(h *history) { h.alarms = []string{"data loss"} }, clientsAlarm},
	} {
		t.Run(name, func(t *testing.T) {
			h := soundHistory()
			c.spoil(h)
			found := check(h)
			require.Equal(t, []anomaly{c.want}, slices.Collect(maps.Keys(found)), "%v", found)
		})
	}
}
