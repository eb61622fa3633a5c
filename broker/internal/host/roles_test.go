package host

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/stream"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
)

func TestAReplicaThatCannotTakeItsRoleReportsItselfOffline(t *testing.T) {
	catalog, err := broker.Open(t.TempDir(), broker.Options{Controlled: true, Log: log.Options{Mode: log.Replicated}})
	require.NoError(t, err)
	defer catalog.Close()
	id, tp := control.PartitionID{Topic: "t", TopicID: broker.ID{1}}, broker.TopicPartition{Topic: "t"}
	require.NoError(t, catalog.Apply(t.Context(), broker.Topic{Name: id.Topic, ID: id.TopicID, Replicas: [][]int32{{0, 1}}}))
	l, err := catalog.Log(id.Topic, id.Index)
	require.NoError(t, err)
	require.NoError(t, l.BecomeLeader(5)) // so that it refuses to lead in the first epoch

	h := &Host{
		Config: Config{Catalog: catalog, Logger: slog.New(slog.DiscardHandler), Changed: func(control.PartitionID) {}, Failed: func(error) {}},
		hub:    stream.New(stream.Config{}), slots: map[broker.TopicPartition]*slot{}, byLog: map[*log.Log]*slot{},
	}
	defer h.hub.Close()
	h.keeper = newKeeper(h)
	r := newRoles(h)
	s := r.assign(tp, id)
	p := &control.Partition{State: replica.NewState([]int32{0, 1}, 1).Elect(func(int32) bool { return true })}
	require.Empty(t, r.step(s, p))
	_, _, err = h.Lead(tp)
	require.ErrorIs(t, err, log.ErrNotLeader)
	require.Equal(t, control.Offline, r.step(s, p))
}
