package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/strake/strake/broker/offsets"
)

func (s *served) commitPosition(group, topic string, position int64) {
	var committed kadm.Offsets
	committed.AddOffset(topic, 0, position, -1)
	require.NoError(s.t, kadm.NewClient(s.client()).CommitAllOffsets(s.ctx, group, committed))
}

func (s *served) lag(flags ...string) (stdout, stderr string, status int) {
	p := startStrake(s.t, append([]string{"lag", "--bootstrap-server", s.addr}, flags...)...)
	out, err := io.ReadAll(p.out)
	require.NoError(s.t, err)
	status = p.exitStatus()
	return string(out), p.stderr.String(), status
}

func TestLagMarksAnOfflinePartitionAndShowsTheRest(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := startServe(t, dir, "--num-partitions", "2")
	s.produceNumbers("t", 1, 5)
	s.commitPosition("g", "t", 2)
	require.NoError(t, s.Process.Signal(os.Interrupt))
	require.NoError(t, s.Wait())
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "t-1")))
	s = startServe(t, dir)

	stdout, stderr, status := s.lag()
	require.Equal(t, `GROUP  TOPIC  PARTITION  POSITION  LOW WATERMARK  HIGH WATERMARK  LAG  NOTE
g      t      0          2         0              5               3    -
g      t      1          -         -              -               -    offline
`, stdout)
	require.Contains(t, stderr, "1 partition offline, with no lag to show: t-1: LEADER_NOT_AVAILABLE")
	require.Equal(t, exitFailure, status)

	stdout, _, status = s.lag("--json")
	require.Contains(t, stdout, `"partition":0,"position":2,"low_watermark":0,"high_watermark":5,"lag":3}`)
	require.Contains(t, stdout, `"partition":1,"position":-1,"low_watermark":null,"high_watermark":null,"lag":null,"offline":true,"error":"t-1: `)
	require.Equal(t, exitFailure, status)
}

func TestLagMarksAPositionOutsideTheLog(t *testing.T) {
	t.Parallel()
	s := startServe(t, t.TempDir())
	s.produceNumbers("t", 1, 10)
	s.commitPosition("behind", "t", 2)
	s.commitPosition("past", "t", 13)
	var start kadm.Offsets
	start.AddOffset("t", 0, 6, -1)
	_, err := kadm.NewClient(s.client()).DeleteRecords(s.ctx, start)
	require.NoError(t, err)

	stdout, stderr, status := s.lag()
	require.Equal(t, `GROUP   TOPIC  PARTITION  POSITION  LOW WATERMARK  HIGH WATERMARK  LAG  NOTE
behind  t      0          2         6              10              8    4 gone
past    t      0          13        6              10              -3   3 past the end
`, stdout)
	require.Equal(t, exitOK, status, stderr)

	stdout, _, _ = s.lag("--json")
	require.Contains(t, stdout, `"lag":8,"gone":4}`)
	require.Contains(t, stdout, `"lag":-3,"past_end":3}`)
}

func TestLagMarksADeletedPartitionWithoutFailing(t *testing.T) {
	findings := []offsets.Finding{{
		Position: offsets.Position{Group: "g", Topic: "t", Offset: 2, LowWatermark: offsets.Unset, HighWatermark: offsets.Unset},
		Err:      offsets.ErrUnknownPartition,
	}}
	var out strings.Builder
	require.NoError(t, printLagTable(&out, findings))
	require.NoError(t, printLagJSON(&out, findings))
	require.Equal(t, `GROUP  TOPIC  PARTITION  POSITION  LOW WATERMARK  HIGH WATERMARK  LAG  NOTE
g      t      0          2         -              -               -    deleted
{"group":"g","topic":"t","partition":0,"position":2,"low_watermark":null,"high_watermark":null,"lag":null,"deleted":true,"error":"no such partition"}
`, out.String())
	require.NoError(t, offlineError(findings))
}

func TestAGroupsNameStaysInItsCell(t *testing.T) {
	var out strings.Builder
	require.NoError(t, printLagTable(&out, []offsets.Finding{{Position: offsets.Position{Group: "a\tb\n\x1b[2J", Topic: "t"}}}))
	require.Contains(t, out.String(), "\n"+`"a\tb\n\x1b[2J"  t  `)
}
