package transaction

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/sample"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
	"github.com/strake/strake/txn"
)

func TestTransactionsOfVersionOneAreRead(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Read(t, "testdata/transactions-1.txt")...)
	c, err := Open(table.Alone(dir), Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })

	require.Equal(t, txnState{
		Producer: Producer{ID: 7, Epoch: 3}, Previous: &Producer{ID: 7, Epoch: 2},
		Timeout: time.Minute, Phase: ongoing, Since: time.Unix(1_700_000_000, 0).UTC(),
		Partitions: []table.Partition{{Topic: "orders", Index: 1}}, Groups: []string{"billing"},
	}, c.find("pay").txnState)
	for id, want := range map[string]phase{
		"idle": idle, "committing": committing, "aborting": aborting, "committed": committed, "aborted": aborted,
	} {
		require.Equal(t, want, c.find(id).Phase)
	}
	next, err := c.NewProducer()
	require.NoError(t, err)
	require.Equal(t, Producer{ID: 1000}, next)
}

func TestOpenAndDecidedTransactionsOfEitherProtocolAreTakenUp(t *testing.T) {
	c := newCluster(t)
	samples := sample.Read(t, "testdata/transactions-1-both-protocols.txt")
	// The ids are 0 to 3, in the order of the sample's rows.
	for id, epoch := range []int16{4, 4, lastEpoch, 4} {
		p := Producer{int64(id), epoch}
		require.NoError(t, c.save(c.find("x"), txnState{Producer: p, Phase: ongoing, Partitions: both}))
		require.NoError(t, errors.Join(c.write(0, p, 0), c.write(1, p, 0)))
	}
	c.dir = t.TempDir()
	sample.Write(t, c.dir, samples...)
	c.reopen()

	for _, row := range []struct {
		id        string
		was, next Producer
		protocol  Protocol
	}{
		{"first", Producer{0, 4}, Producer{0, 4}, FirstProtocol},
		{"second", Producer{1, 4}, Producer{1, 5}, SecondProtocol},
		{"exhausted", Producer{2, lastEpoch}, Producer{1000, 0}, SecondProtocol},
		{"open", Producer{3, 4}, Producer{3, 5}, SecondProtocol},
	} {
		next, err := c.End(row.id, row.was, true, row.protocol)
		require.NoError(t, err, row.id)
		require.Equal(t, row.next, next, row.id)
	}
	require.Equal(t, [2]int{4, 4}, c.visible())
	require.Equal(t, []txn.MarkerStyle{txn.SameEpoch, txn.BumpedEpoch, txn.BumpedEpoch, txn.BumpedEpoch}, c.styles)
}

func TestTransactionsOfALaterVersionAreRefused(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Parse(`"pay" {"version":2}`))
	_, err := Open(table.Alone(dir), Options{})
	require.ErrorIs(t, err, log.ErrNewerFormat)
}
