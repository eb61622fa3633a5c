//go:build kafka

package clients

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	strake "github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/ports"
)

// awaits repeats a call until its output has the part.
func (s shell) awaits(line, part string) {
	s.Helper()
	deadline := time.Now().Add(patience)
	for {
		output, _ := s.call(line)
		if regexp.MustCompile(patternOf(part)).MatchString(output) {
			return
		}
		require.True(s, time.Now().Before(deadline), "kafka-%s still says\n%s", line, output)
		time.Sleep(50 * time.Millisecond)
	}
}

func TestKafkasToolsMoveReplicasAndElectLeaders(t *testing.T) {
	dir, nodes := t.TempDir(), map[int32]*server.Server{}
	voters := map[int32]string{1: ports.Free(t), 2: ports.Free(t), 3: ports.Free(t)}
	for id := range voters {
		node, err := server.Start(filepath.Join(dir, fmt.Sprint(id)), server.Options{
			Catalog: strake.Options{Self: strake.Node{ID: id}}, Cluster: server.ClusterOptions{Voters: voters},
		})
		require.NoError(t, err)
		nodes[id] = node
	}
	t.Cleanup(func() {
		var running server.Nodes
		for _, node := range nodes {
			running = append(running, node)
		}
		require.NoError(t, running.Close())
	})
	for _, node := range nodes {
		require.NoError(t, node.AwaitReady(t.Context()))
	}
	s := newShell(t, nodes[1].Addr())
	const describe = "topics --describe --topic moved"
	plan := func(replicas string) string {
		return " --reassignment-json-file " + s.file(`{"version":1,"partitions":[{"topic":"moved","partition":0,"replicas":[`+replicas+`]}]}`)
	}
	s.prints("topics --create --topic moved --replica-assignment 1:2 --config min.insync.replicas=1", "Created topic moved.")
	s.produce("moved", 10)

	output, status := s.call("reassign-partitions --generate --broker-list 2,3 --topics-to-move-json-file " + s.file(`{"version":1,"topics":[{"topic":"moved"}]}`))
	require.Zero(t, status, output)
	rows := strings.Split(strings.TrimSpace(output), "\n")
	require.Len(t, rows, 4, output)
	current, proposed := " --reassignment-json-file "+s.file(rows[1]), " --reassignment-json-file "+s.file(rows[3])
	s.mentions("reassign-partitions --execute --throttle 1000"+proposed, 1, "replication cannot be throttled")
	s.mentions("reassign-partitions --execute"+proposed, 0, "Successfully started partition reassignment for moved-0")
	s.awaits("reassign-partitions --verify --preserve-throttles"+proposed, "moved-0 is completed")
	s.mentions("reassign-partitions --verify"+proposed, 0, "Clearing broker-level throttles on brokers 1,2,3", "Clearing topic-level throttles on topic moved")
	s.mentions("reassign-partitions --execute"+current, 0, "Successfully started partition reassignment for moved-0")
	s.awaits("reassign-partitions --verify"+current, "Reassignment of partition moved-0 is completed")
	s.prints("get-offsets --topic moved", "moved:0:10")
	s.mentions("reassign-partitions --execute --disallow-replication-factor-change"+plan("1,2,3"), 1, "number of replicas")

	// The leader stays when replicas are added.
	for _, replicas := range []string{plan("2"), plan("1,2")} {
		s.mentions("reassign-partitions --execute"+replicas, 0, "Successfully started")
		s.awaits("reassign-partitions --verify"+replicas, "moved-0 is completed")
	}
	const elect = "leader-election --topic moved --partition 0 --election-type "
	s.mentions(elect+"preferred", 0, "Successfully completed leader election (PREFERRED) for partitions moved-0")
	s.mentions(describe, 0, "Leader: 1 Replicas: 1,2 ")
	s.mentions(elect+"preferred", 0, "Valid replica already elected for partitions moved-0")
	s.mentions(elect+"unclean", 0, "Valid replica already elected for partitions moved-0")
	s.mentions("leader-election --all-topic-partitions --election-type preferred", 0)

	s.prints("topics --create --topic lost --replica-assignment 3", "Created topic lost.")
	require.NoError(t, nodes[3].Close())
	delete(nodes, 3)
	s.mentions("cluster list-endpoints --include-fenced-brokers", 0, "\n3 127.0.0.1 … fenced broker")
	s.mentions("leader-election --topic lost --partition 0 --election-type unclean", 1, "EligibleLeadersNotAvailableException")
	s.prints("topics --delete --topic lost")
	stuck := plan("1,3")
	// The tool itself starts no move to a node that is down.
	started, err := kadm.NewClient(connect(t, s.addr)).AlterPartitionAssignments(t.Context(), kadm.AlterPartitionAssignmentsReq{"moved": {0: {1, 3}}})
	require.NoError(t, err)
	require.NoError(t, started.Error())
	s.prints("reassign-partitions --list", "Current partition reassignments:", "moved-0: replicas: 1,3,2. adding: 3. removing: 2.")
	s.mentions("reassign-partitions --verify"+stuck, 0, "moved-0 is still in progress")
	s.mentions("reassign-partitions --cancel --preserve-throttles"+stuck, 0, "Successfully cancelled partition reassignment for: moved-0")
	s.prints("reassign-partitions --list", "No partition reassignments found.")
	s.mentions(describe, 0, "Leader: 1 Replicas: 1,2 ")
	s.prints("cluster unregister --id 3", "Broker 3 is no longer registered.")
}
