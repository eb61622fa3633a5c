package main

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/ports"
)

var firstRelease = flag.String("first-release", "", "the `path` of the first release's command, to found clusters with its directories too")

// A site is a directory and the ports on which it is served. What it says goes to a file.
type site struct {
	*served
	program, dir, link, said string
	id                       int
}

func newSite(t *testing.T, id int) *site {
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	t.Cleanup(cancel)
	top := t.TempDir()
	return &site{
		served:  &served{t: t, ctx: ctx, addr: ports.Free(t)},
		program: "strake", dir: filepath.Join(top, "data"), link: ports.Free(t), said: filepath.Join(top, "said"), id: id,
	}
}

func (s *site) launch(flags ...string) *site {
	cmd := exec.CommandContext(s.ctx, s.program, append([]string{"serve", s.dir, "--listen", s.addr, "--http", ""}, flags...)...)
	if s.program == "strake" {
		cmd.Args = append(cmd.Args, "--journal-bytes", "1MiB")
	}
	said, err := os.Create(s.said)
	require.NoError(s.t, err)
	defer said.Close()
	cmd.Stderr = said
	require.NoError(s.t, cmd.Start())
	s.Cmd = cmd
	s.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if s.t.Failed() && s.Cmd == cmd {
			s.t.Logf("node %d said:\n%s", s.id, s.words())
		}
	})
	return s
}

func (s *site) words() string {
	text, _ := os.ReadFile(s.said)
	return string(text)
}

func (s *site) await(words string) {
	s.t.Helper()
	require.Eventually(s.t, func() bool { return strings.Contains(s.words(), words) }, patience, 10*time.Millisecond, "node %d: %s", s.id, words)
}

func (s *site) awaitRegistered() {
	s.t.Helper()
	s.await("registered with the cluster")
}

func (s *site) join(through *site) *site {
	return s.launch("--node-id", fmt.Sprint(s.id), "--join", through.link, "--cluster-listen", s.link)
}

func (s *site) vote(voters string) *site {
	return s.launch("--node-id", fmt.Sprint(s.id), "--voters", voters, "--cluster-listen", s.link, "--cluster-advertise", s.link)
}

func (s *site) exits(status int, reason string) {
	s.t.Helper()
	_ = s.Wait()
	require.Contains(s.t, s.words(), reason)
	require.Equal(s.t, status, s.ProcessState.ExitCode(), s.words())
}

func (s *site) stop() {
	s.t.Helper()
	require.NoError(s.t, s.Process.Signal(syscall.SIGTERM))
	s.exits(exitOK, "stopped")
}

func (s *site) kill() {
	_ = s.Process.Kill() // It may have been killed already.
	_ = s.Wait()
}

// operate runs "strake cluster" until it succeeds, which may wait for an election.
func (s *site) operate(verb string, node *site) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		out, err := exec.CommandContext(s.ctx, "strake", "cluster", verb, fmt.Sprint(node.id), "--bootstrap-server", s.addr).CombinedOutput()
		if err == nil {
			return
		}
		require.True(s.t, time.Now().Before(deadline), "%s", out)
	}
}

// copied returns another site with a copy of the directory.
func (s *site) copied() *site {
	other := newSite(s.t, s.id)
	require.NoError(s.t, os.CopyFS(other.dir, os.DirFS(s.dir)))
	return other
}

func (s *site) files() map[string]string {
	files := map[string]string{}
	require.NoError(s.t, filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	return files
}

func votersOf(sites ...*site) string {
	var voters []string
	for _, s := range sites {
		voters = append(voters, fmt.Sprint(s.id, "@", s.link))
	}
	return strings.Join(voters, ",")
}

func TestAOneNodeDirectoryGrowsIntoACluster(t *testing.T) {
	t.Parallel()
	t.Run("killed", func(t *testing.T) { testGrowing(t, "strake", true) })
	if *firstRelease != "" {
		t.Run("closed", func(t *testing.T) { testGrowing(t, "strake", false) })
		t.Run("the first release's, killed", func(t *testing.T) { testGrowing(t, *firstRelease, true) })
		t.Run("the first release's, closed", func(t *testing.T) { testGrowing(t, *firstRelease, false) })
	}
}

func testGrowing(t *testing.T, program string, isKilled bool) {
	t.Parallel()
	const partitions = 3
	first, second, third := newSite(t, 0), newSite(t, 1), newSite(t, 2)
	first.program = program
	first.launch("--num-partitions", fmt.Sprint(partitions)).await("serving")
	ctx, admin := first.ctx, kadm.NewClient(first.client())
	before, err := admin.BrokerMetadata(ctx)
	require.NoError(t, err)
	open := first.client(kgo.TransactionalID("open"), kgo.MetadataMinAge(10*time.Millisecond))
	first.begin(open, partitions, "open")
	idle := first.client()
	oldID, _, err := idle.ProducerID(ctx)
	require.NoError(t, err)
	var position kadm.Offsets
	position.AddOffset("t", 0, 1, -1)
	require.NoError(t, admin.CommitAllOffsets(ctx, "g", position))
	if isKilled {
		first.killWhileCommitting(first.dir, partitions, "decided")
	} else {
		decided := first.client(kgo.TransactionalID("x"))
		first.begin(decided, partitions, "decided")
		require.NoError(t, decided.EndTransaction(ctx, kgo.TryCommit))
		first.stop()
	}

	first.program = "strake"
	files := first.files()
	first.launch("--voters", votersOf(first, second, third)).exits(exitUsage, "only as its sole voter: give --voters 0@")
	first.join(second).exits(exitUsage, "only as its sole voter")
	first.launch("--voters", votersOf(second), "--node-id", "1").exits(exitUsage, "belongs to broker 0")
	first.launch("--voters", votersOf(first), "--cluster-listen", "0.0.0.0:0").exits(exitUsage, "nodes need mutual TLS")
	require.True(t, maps.Equal(files, first.files()), "a refused start changes nothing")

	first.launch("--voters", votersOf(first)).awaitRegistered()
	second.join(first).awaitRegistered()
	third.join(second).awaitRegistered()
	first.operate("promote", second)
	require.NoError(t, open.EndTransaction(ctx, kgo.TryCommit), "the open transaction goes on")
	newID, _, err := third.client().ProducerID(ctx)
	require.NoError(t, err)
	require.Greater(t, newID, oldID+1)
	for _, s := range []*site{second, third} {
		require.Eventually(t, func() bool { return has(s.dir, filepath.Join(layout.InternalDir, "transactions")) }, patience, 10*time.Millisecond)
	}

	// A fourth node takes the place of the first, and then has to know all that this did. The first is
	// the controller, and one of only two voters, so the other needs it until Raft has let it go.
	fourth := newSite(t, 3)
	fourth.join(third).awaitRegistered()
	second.operate("drain", first)
	second.operate("remove", first)
	first.exits(exitFailure, "node 0 has been removed")
	second.operate("promote", third)
	admin = kadm.NewClient(fourth.client())
	after, err := admin.BrokerMetadata(ctx)
	require.NoError(t, err)
	require.Equal(t, before.Cluster, after.Cluster)
	committed, err := admin.FetchOffsets(ctx, "g")
	require.NoError(t, err)
	require.EqualValues(t, 1, committed["t"][0].At)
	consumer, got := fourth.client(kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted())), map[int32]string{}
	for count := 0; count < 2*partitions; {
		for r := range consumer.PollFetches(ctx).RecordsAll() {
			got[r.Partition] += string(r.Value) + " "
			count++
		}
		require.NoError(t, ctx.Err())
	}
	require.Equal(t, map[int32]string{0: "open decided ", 1: "open decided ", 2: "open decided "}, got)

	if program != "strake" {
		first.program = program
		first.launch().exits(exitFailure, `a record of kind "controlled"`)
		first.program = "strake"
	}
	first.launch().exits(exitFailure, "start it with --join")
	first.join(third).awaitRegistered()
}

func TestANodeThatDoesNotBelongIsRefusedWithItsRemedy(t *testing.T) {
	t.Parallel()
	one, two, three := newSite(t, 1), newSite(t, 2), newSite(t, 3)
	voters := votersOf(one, two, three)
	for _, s := range []*site{one, two, three} {
		s.vote(voters)
	}
	for _, s := range []*site{one, two, three} {
		s.awaitRegistered()
	}

	// These leave no directory behind, which would be bound to the id.
	twin := newSite(t, 3)
	twin.join(one).exits(exitFailure, "choose another id")
	require.NoDirExists(t, twin.dir)
	twin.id = 4
	twin.launch("--join", one.addr, "--cluster-listen", twin.link).exits(exitFailure, "it must be a node's --cluster-listen address")
	require.NoDirExists(t, twin.dir)
	newSite(t, 3).vote(voters).exits(exitFailure, "another node with the id 3 is running")

	stranger := newSite(t, 5)
	stranger.vote(votersOf(one, two, stranger)).exits(exitFailure, "whose first voters were")
	stranger = newSite(t, 5)
	stranger.vote(votersOf(stranger)).awaitRegistered()
	stranger.stop()
	stranger.join(one).exits(exitFailure, "node 5 belongs to cluster")

	// The node moves to another address, and its copies stay behind.
	three.stop()
	copied, older := three.copied(), three.copied()
	oldLink := three.link
	three.link = ports.Free(t)
	three.launch("--cluster-listen", three.link).awaitRegistered()
	copied.launch().exits(exitFailure, "another node with the id 3 is running")
	three.stop()
	older.link = oldLink
	older.launch().exits(exitFailure, "older copy")
	older.join(one).exits(exitFailure, "older copy")

	require.NoError(t, os.RemoveAll(three.dir))
	three.vote(voters).exits(exitFailure, "If it has been wiped")
	three.launch().exits(exitFailure, "If it has been wiped")
	one.operate("remove", three)
	three.join(one).awaitRegistered()
	one.operate("promote", three)

	three.stop()
	require.NoError(t, os.RemoveAll(filepath.Join(three.dir, layout.InternalDir, layout.RaftDir)))
	three.launch().exits(exitFailure, "state is missing")
	one.operate("remove", three)
	three.join(two).awaitRegistered()

	// After a total outage a node stops though it has no majority, and the last to start brings all back.
	one.kill()
	two.kill()
	three.stop()
	two.launch().await("serving")
	two.stop()
	for _, s := range []*site{three, two, one} {
		s.launch().await("serving")
	}
	for _, s := range []*site{one, two, three} {
		s.awaitRegistered()
	}
	twin.join(two).awaitRegistered()
}

func TestOnlyCommandsThatKeepReplicasTheSameWorkInANodesDirectory(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	s.launch("--node-id", "1", "--voters", votersOf(s), "--segment-bytes", "1KiB").awaitRegistered()
	producer := s.client(kgo.ProducerBatchCompression(kgo.NoCompression()))
	line := strings.Repeat("x", 600)
	for range 4 {
		require.NoError(t, producer.ProduceSync(s.ctx, &kgo.Record{Topic: "t", Value: []byte(line)}).FirstErr())
	}
	var position kadm.Offsets
	position.AddOffset("t", 0, 1, -1)
	require.NoError(t, kadm.NewClient(producer).CommitAllOffsets(s.ctx, "g", position))
	s.stop()
	replica, internal, elsewhere := filepath.Join(s.dir, "t-0"), filepath.Join(s.dir, layout.InternalDir), t.TempDir()
	backup, alias := filepath.Join(elsewhere, "backup"), filepath.Join(elsewhere, "alias")
	require.NoError(t, os.Symlink(replica, alias))
	setAside := filepath.Join(internal, layout.DamagedDir, "20270101T000000.000Z", "t-0")
	strakeOutput(t, "old\n", "produce", setAside)
	fails := func(reason string, args ...string) {
		t.Helper()
		p := startStrake(t, args...)
		p.in.Close()
		require.Equal(t, exitFailure, p.exitStatus(), "%v: %s", args, &p.stderr)
		require.Contains(t, p.stderr.String(), reason, args)
	}

	files := s.files()
	strakeOutput(t, "", "backup", replica, backup)
	for _, dir := range []string{replica, backup} {
		require.Equal(t, strings.Repeat(line+"\n", 4), strakeOutput(t, "", "consume", dir))
	}
	require.Equal(t, "t:0:4\n", strakeOutput(t, "", "offsets", s.dir))
	require.Regexp(t, `^\S+t-0: ok, 4 records[^\n]+\n$`, strakeOutput(t, "", "verify", s.dir))
	require.NotContains(t, strakeOutput(t, "", "describe", s.dir), layout.InternalDir)
	require.Regexp(t, `g +t +0 +1 +0 +4 +3`, strakeOutput(t, "", "lag", s.dir))
	for _, args := range [][]string{
		{"produce", replica}, {"produce", alias}, {"produce", filepath.Join(s.dir, "new-0")}, {"produce", filepath.Join(internal, "offsets")},
		{"truncate", replica, "--to", "1"}, {"trim", replica, "--before", "1"}, {"trim", replica, "--before", "1", "--dry-run"},
		{"txn", "abort", replica, "--producer-id", "1"}, {"clean", replica, "--compact"}, {"take-over", replica},
		{"restore", filepath.Join(s.dir, "t-1"), "--from", backup}, {"restore", filepath.Join(s.dir, "t-1"), "--tier", "file://" + elsewhere},
		{"backup", backup, filepath.Join(s.dir, "t-1")},
	} {
		fails("belongs to the cluster's node", args...)
	}
	fails("strake cluster remove", "repair", filepath.Join(internal, layout.RaftDir))
	fails("partitions' directories one by one", "backup", s.dir, filepath.Join(elsewhere, "whole"))
	require.True(t, maps.Equal(files, s.files()))

	// A lost segment leaves no bytes to set aside, and the node must learn of the repair all the same.
	require.NoError(t, os.Remove(filepath.Join(replica, layout.Name(1, layout.Log))))
	require.Contains(t, strakeOutput(t, "", "repair", replica), "lost")
	marks, err := filepath.Glob(filepath.Join(replica, "*"+layout.Damaged))
	require.NoError(t, err)
	require.NotEmpty(t, marks)
	s.launch().awaitRegistered()
	require.NoError(t, s.client().ProduceSync(s.ctx, &kgo.Record{Topic: "t"}).FirstErr(), "the only replica goes on")

	// Nor does a lost journal.
	s.kill()
	for _, name := range layout.JournalFiles {
		require.NoError(t, os.Remove(filepath.Join(s.dir, name)))
	}
	strakeOutput(t, "", "repair", s.dir)
	require.FileExists(t, filepath.Join(internal, "offsets", filepath.Base(marks[0])))

	entries := filepath.Join(internal, layout.RaftDir, "entries", layout.Name(1, layout.Log))
	data, err := os.ReadFile(entries)
	require.NoError(t, err)
	data[200] ^= 1
	require.NoError(t, os.WriteFile(entries, data, 0o600))
	fails("start it with --join", "verify", s.dir)
	s.launch().exits(exitFailure, "start it with --join")

	member := filepath.Join(internal, layout.MemberFile)
	require.NoError(t, os.WriteFile(member, []byte("{}"), 0o600))
	s.launch().exits(exitFailure, "member.json is damaged")
	require.NoError(t, os.Remove(member))
	s.launch("--voters", votersOf(s)).exits(exitFailure, "member.json is missing")
}

func TestAWholeClustersDirectoryKeepsItsNumberOfNodes(t *testing.T) {
	t.Parallel()
	s := newSite(t, 0)
	s.addr = "127.0.0.1:0"
	s.launch("--nodes", "2").await("serving")
	s.stop()
	s.launch().exits(exitUsage, "give --nodes 2")
	s.launch("--nodes", "3").exits(exitUsage, "a cluster of 2 nodes")
	for _, command := range []string{"produce", "consume", "describe", "verify", "offsets"} {
		p := startStrake(t, command, s.dir)
		p.in.Close()
		require.Equal(t, exitFailure, p.exitStatus(), command)
		require.Contains(t, p.stderr.String(), "has a whole cluster", command)
	}
	s.launch("--nodes", "2").await("serving")
}
