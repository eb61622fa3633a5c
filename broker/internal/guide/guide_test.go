package guide

import (
	"context"
	"errors"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestTheGuideShowsThisCode(t *testing.T) {
	guide, err := os.ReadFile("../../../docs/embedding.md")
	require.NoError(t, err)
	code, err := os.ReadFile("code_test.go")
	require.NoError(t, err)
	replicas, err := os.ReadFile("replicas_code_test.go")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(guide), -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		require.Contains(t, string(code)+string(replicas), block[1])
	}
}

func TestServeRunsUntilItsContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	require.NoError(t, serve(ctx, t.TempDir(), func(addr string) {
		require.Contains(t, addr, "127.0.0.1:")
		cancel()
	}))
}

var errNotAdded = errors.New("not added")

// partition returns a log in which only producer 1 may open a transaction.
func partition(t *testing.T) *log.Log {
	catalog, err := open(t.TempDir(), func(_ broker.TopicPartition, producerID int64, _ int16) error {
		if producerID != 1 {
			return errNotAdded
		}
		return nil
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, catalog.Close()) })
	_, err = catalog.Create(broker.NewTopic{Name: "t"})
	require.NoError(t, err)
	l, err := catalog.Log("t", 0)
	require.NoError(t, err)
	return l
}

func values(t *testing.T, l *log.Log) (all []string) {
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		require.NoError(t, err)
		all = append(all, string(r.Value))
	}
	return all
}

func TestAMarkerEndsAReadCommittedLongPoll(t *testing.T) {
	a, b := partition(t), partition(t)
	from := func(producerID int64) record.Batch {
		batch, err := record.AppendBatch(nil, record.Encoding{Producer: &record.Producer{ID: producerID}, Transactional: true}, record.Record{Value: []byte("v")})
		require.NoError(t, err)
		return batch
	}
	outcomes := produce(map[*log.Log]record.Batch{a: from(1), b: from(2)})
	require.NoError(t, outcomes[a].err)
	require.ErrorIs(t, outcomes[b].err, errNotAdded)

	ended := make(chan error)
	go func() { ended <- endTransaction([]*log.Log{a, b}, record.Marker{ProducerID: 1, Commit: true}) }()
	fetched, err := fetch(t.Context(), a, log.FetchRequest{Isolation: log.ReadCommitted}, nil)
	require.NoError(t, err)
	defer fetched.Close()
	require.NoError(t, <-ended)
	require.EqualValues(t, 2, fetched.NextOffset)
	require.Equal(t, []string{"v"}, values(t, a))
}
