package main

import (
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestServeKeepsItsNodeIDAndItsStoreWithoutTheFlags(t *testing.T) {
	t.Parallel()
	dir, store := t.TempDir(), t.TempDir()
	s := startServe(t, dir, "--node-id", "7", "--tier", "file://"+store, "--clean-interval", "10ms")
	c := s.client()
	_, err := kadm.NewClient(c).CreateTopic(s.ctx, 1, 1, map[string]*string{"remote.storage.enable": new("true"), "local.retention.ms": new("0")}, "t")
	require.NoError(t, err)
	require.NoError(t, c.ProduceSync(s.ctx, &kgo.Record{Topic: "t", Value: []byte("far")}).FirstErr())
	require.Eventually(t, func() bool {
		local, _ := filepath.Glob(filepath.Join(dir, "t-0", "00000000000000000000.log"))
		return len(local) == 0
	}, patience, 5*time.Millisecond)
	require.NoError(t, s.Process.Signal(syscall.SIGKILL))
	_ = s.Wait()

	s = startServe(t, dir)
	c = s.client(kgo.ConsumeTopics("t"))
	described, err := kadm.NewClient(c).BrokerMetadata(s.ctx)
	require.NoError(t, err)
	require.Equal(t, []int32{7}, described.Brokers.NodeIDs())
	fetched := c.PollFetches(s.ctx)
	require.NoError(t, fetched.Err())
	require.Equal(t, "far", string(fetched.Records()[0].Value))
	require.NoError(t, s.Process.Signal(syscall.SIGTERM))
	require.NoError(t, s.Wait())

	for reason, flag := range map[string]string{
		"belongs to broker 7, not 0": "--node-id=0", "from 0 to 2147483647": "--node-id=-1", "absolute path": "--tier=file://store",
	} {
		refused := exec.CommandContext(s.ctx, "strake", "serve", dir, "--listen", "127.0.0.1:0", "--http", "", flag)
		said, _ := refused.CombinedOutput()
		require.Equal(t, 2, refused.ProcessState.ExitCode(), flag)
		require.Contains(t, string(said), reason)
	}
}
