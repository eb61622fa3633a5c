package coordinate

import (
	"context"
	"log/slog"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/host"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/ports"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// newTerm returns one that has yet to begin, on the only node of a cluster.
func newTerm(t *testing.T) (*term, [len(host.OwnNames)]host.Led) {
	t.Parallel()
	logger := slog.New(slog.DiscardHandler)
	member, err := cluster.Open(t.TempDir(), broker.Options{Self: broker.Node{ID: 1}, Log: log.Options{Logger: logger}}, cluster.Config{
		Voters: map[int32]string{1: ports.Free(t)}, OwnLogs: table.LogOptions(log.Options{Mode: log.Replicated}),
		Changed: func(control.PartitionID) {}, Failed: func(error) {},
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		member.Leave(false)
		require.NoError(t, member.Close())
	})
	office, err := New(Config{Member: member, Deleting: new(sync.RWMutex), Logger: logger})
	require.NoError(t, err)
	member.Start()
	select {
	case <-member.Ready():
	case <-member.Failure().Done():
		t.Fatal(context.Cause(member.Failure()))
	}
	logs, err := member.LeadOwn()
	require.NoError(t, err)
	created := &term{office: office, epoch: logs[0].Epoch()}
	created.ctx, created.end = context.WithCancelCause(t.Context())
	return created, logs
}

func TestATermThatHasEndedAsksForNoMarker(t *testing.T) {
	term, _ := newTerm(t)
	_, err := term.office.Member.Create(t.Context(), broker.NewTopic{Name: orders.Topic})
	require.NoError(t, err)
	l, err := term.office.Member.Catalog().Log(orders.Topic, orders.Index)
	require.NoError(t, err)
	// The attempt's own context stands for one that has yet to see the end.
	mark := func() bool {
		marker := record.Marker{ProducerID: sender.ID, CoordinatorEpoch: term.epoch}
		return term.markOnce(t.Context(), []table.Partition{orders}, markRequest{Marker: marker})[orders]
	}
	require.True(t, mark())
	term.end(errDeposed)
	require.False(t, mark())
	require.EqualValues(t, 1, l.Offsets().LogEnd)
}

func TestATermDoesNotBeginWithALogThatTheDiskKeepsFromLoading(t *testing.T) {
	term, logs := newTerm(t)
	disk := simfs.New(1)
	defer disk.Mount()()
	dir := disk.Path("unreadable")
	written, err := log.Open(dir, log.Options{})
	require.NoError(t, err)
	_, err = written.Append(record.Record{Key: []byte("k")})
	require.NoError(t, err)
	require.NoError(t, written.Close())
	unreadable, err := log.Open(dir, log.Options{ReadOnly: true}) // which maps nothing
	require.NoError(t, err)
	defer unreadable.Close()
	disk.InjectRead(simfs.Fault{At: disk.Reads() + 1, Err: syscall.EIO, Onward: true})

	for i, name := range host.OwnNames {
		failing := logs
		failing[i].Log = unreadable
		require.ErrorIs(t, term.begin(failing), syscall.EIO, name)
	}
	require.NoError(t, term.begin(logs))
	require.NoError(t, term.Close())
}
