package group

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/sample"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestOffsetsOfVersionOneAreRead(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Read(t, "testdata/offsets-1.txt")...)
	c := open(t, dir)
	plain, pending := table.Partition{Topic: "orders", Index: 1}, table.Partition{Topic: "orders", Index: 2}
	want := map[table.Partition]Offset{plain: {Offset: 5, LeaderEpoch: 2, Metadata: []byte("note")}}
	committed, unstable, err := c.Offsets("billing")
	require.NoError(t, err)
	require.Equal(t, want, committed)
	require.Equal(t, map[table.Partition]bool{pending: true}, unstable)

	require.NoError(t, c.EndTransaction("billing", "pay", true))
	want[pending] = Offset{Offset: 8, LeaderEpoch: -1}
	committed, _, err = c.Offsets("billing")
	require.NoError(t, err)
	require.Equal(t, want, committed)
}

func TestOffsetsOfALaterVersionAreRefused(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Parse(`["billing"] {"version":3,"position":9}`))
	_, err := Open(table.Alone(dir), log.Options{}, Options{})
	require.ErrorIs(t, err, log.ErrNewerFormat)
}

func TestCommittedOffsetsAreReadWithoutACoordinator(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Read(t, "testdata/offsets-1.txt")...)
	l, err := log.Open(dir, log.Options{ReadOnly: true})
	require.NoError(t, err)
	defer l.Close()
	groups, err := ReadOffsets(l)
	require.NoError(t, err)
	require.Equal(t, map[string]map[table.Partition]Offset{
		"billing": {{Topic: "orders", Index: 1}: {Offset: 5, LeaderEpoch: 2, Metadata: []byte("note")}},
	}, groups)
}

func TestGroupsOfVersionTwoAreRead(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Read(t, "testdata/groups-2.txt")...)
	c := open(t, dir)
	described, err := c.Describe("g")
	require.NoError(t, err)
	require.Equal(t, "Stable", described.State)
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"t"}}
	require.Equal(t, []kmsg.DescribeGroupsResponseGroupMember{
		{MemberID: "a-1", InstanceID: new("a"), ClientID: "app", ClientHost: "/127.0.0.1", ProtocolMetadata: subscription.AppendTo(nil), MemberAssignment: []byte("a")},
		{MemberID: "app-2", ClientID: "app", ClientHost: "/127.0.0.1", MemberAssignment: []byte("b")},
	}, described.Members)
	require.NoError(t, c.Heartbeat("g", Identity{MemberID: "app-2"}, 7))

	groups, err := ReadOffsets(c.Log())
	require.NoError(t, err)
	require.Equal(t, map[string]map[table.Partition]Offset{
		"g": {{Topic: "t"}: {Offset: 5, LeaderEpoch: -1}},
		"":  {{Topic: "t"}: {Offset: 6, LeaderEpoch: -1}},
	}, groups)
}

// The first release takes every row for an offset's, unless table.Unmarshal refuses it.
func TestTheFirstReleaseRefusesEveryRowThatItWouldMisread(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a := r.static("a")
		r.settle(a)
		require.NoError(r.t, a.commit("t"))
		require.NoError(r.t, r.Commit(Commit{Generation: -1, Offsets: offsetsIn([]string{"t"})}))
		refused := map[bool]int{}
		require.NoError(r.t, table.Replay(r.Log(), func(stored record.Record) error {
			isPlainOffset := strings.HasPrefix(string(stored.Key), `{"group":"g","topic":"t"`)
			if err := table.Unmarshal(stored.Value, new(Offset)); isPlainOffset {
				require.NoError(r.t, err)
			} else {
				require.ErrorIs(r.t, err, log.ErrNewerFormat)
			}
			refused[!isPlainOffset]++
			return nil
		}))
		require.Equal(r.t, map[bool]int{true: 3, false: 1}, refused)
	})
}

// FuzzRows checks that whatever rows can be read make a group that can be joined, and that empties.
func FuzzRows(f *testing.F) {
	for _, name := range []string{"offsets-1.txt", "groups-2.txt"} {
		text, err := os.ReadFile("testdata/" + name)
		require.NoError(f, err)
		f.Add(string(text))
	}
	f.Fuzz(func(t *testing.T, text string) {
		rows := map[row]value{}
		for line := range strings.Lines(text) {
			_ = format{}.Apply(rows, sample.Parse(line)) // The other lines may be rows.
		}
		g, now := newGroup("g"), time.Unix(0, 0)
		for r, v := range rows {
			_, err := format{}.Encode(r, &v)
			require.NoError(t, err)
			if r.Group == g.name {
				g.set(r, &v)
			}
		}
		g.restore(g.stored, now)
		g.subscriptions()
		for _, m := range g.bySeniority() {
			_, err := g.join(application{Identity: Identity{m.id, m.instance}, protocolType: g.protocolType, protocols: m.protocols}, now)
			require.NoError(t, err)
		}
		for year := range 3 {
			later := now.AddDate(year+1, 0, 0)
			g.expire(later, later)
		}
		require.Equal(t, empty, g.state)
	})
}
