package kafka

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A hangingStore answers no listing while it is down.
type hangingStore struct {
	log.Store
	down *atomic.Bool
}

func (s hangingStore) List(ctx context.Context, folder string) ([]string, error) {
	if s.down.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return s.Store.List(ctx, folder)
}

func TestADeletionLeavesAStoreThatHangsToTheBackground(t *testing.T) {
	dir, archive := t.TempDir(), t.TempDir()
	copies := func() []string {
		found, err := filepath.Glob(filepath.Join(archive, "*", "*.log"))
		require.NoError(t, err)
		return found
	}
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		open := func(url string) (log.Store, error) {
			store, err := log.OpenDirStore(url)
			return hangingStore{store, &down}, err
		}
		n, err := Open(dir, Options{Catalog: broker.Options{TierURL: "file://" + archive, Log: log.Options{Tier: log.Tier{Open: open}, Logger: slog.New(slog.DiscardHandler)}}})
		require.NoError(t, err)
		defer func() { require.NoError(t, n.Close()) }()
		_, err = n.catalog.Create(broker.NewTopic{Name: "t", Settings: map[string]string{"remote.storage.enable": "true"}})
		require.NoError(t, err)
		l, err := n.catalog.Log("t", 0)
		require.NoError(t, err)
		_, err = l.Append(record.Record{})
		require.NoError(t, err)
		require.NoError(t, l.Roll())
		_, err = l.Clean(t.Context())
		require.NoError(t, err)

		down.Store(true)
		began := time.Now()
		resp := n.deleteTopics(t.Context(), &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}})
		require.Zero(t, resp.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode)
		require.Equal(t, storePatience, time.Since(began))
		require.NotEmpty(t, copies())

		down.Store(false)
		time.Sleep(storePatience + longestBackoff) // on the bubble's clock
		require.Empty(t, copies())
	})
}
