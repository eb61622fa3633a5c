package transaction

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/sample"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

func TestTransactionsOfVersionOneAreRead(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Read(t, "testdata/transactions-1.txt")...)
	c, err := Open(table.Alone(dir), log.Options{}, nil)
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

func TestTransactionsOfALaterVersionAreRefused(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Parse(`"pay" {"version":2}`))
	_, err := Open(table.Alone(dir), log.Options{}, nil)
	require.ErrorIs(t, err, log.ErrNewerFormat)
}
