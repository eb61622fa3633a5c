package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func runAssign(t *testing.T, flags string) (stdout, stderr string, status int) {
	var out, errs strings.Builder
	root := newRootCommand()
	root.SetArgs(strings.Fields("assign " + flags))
	root.SetOut(&out)
	root.SetErr(&errs)
	status = exitCode(root.ExecuteContextC(t.Context()))
	return out.String(), errs.String(), status
}

func TestAssignPrintsWhatKafkaTopicsTakes(t *testing.T) {
	for flags, want := range map[string]string{
		"--brokers 0,1,2,3 --exclude 3 --partitions 6 --replication-factor 2":               "0:1,1:2,2:0,0:2,1:0,2:1",
		"--brokers 0:a,1:c,2:c,3:b,4:b,5:a --partitions 7 --replication-factor 3":           "0:3:1,3:1:5,1:5:4,5:4:2,4:2:0,2:0:3,0:4:2",
		"--brokers 7,8,9 --partitions 3 --replication-factor 1 --start-index 1":             "8,9,7",
		"--brokers 0:a,1:b,2 --exclude 2 --partitions 2 --replication-factor 2":             "0:1,1:0",
		"--brokers 0,1,2,3 --exclude 0,1 --exclude 2 --partitions 1 --replication-factor 1": "3",
	} {
		stdout, stderr, status := runAssign(t, flags)
		require.Equal(t, exitOK, status, stderr)
		require.Equal(t, want+"\n", stdout, flags)
	}
}

func TestAssignRefusesAWrongCall(t *testing.T) {
	for flags, want := range map[string]string{
		"--brokers 0,1,2 --exclude 2 --replication-factor 3": "replication factor 3, but only 2 of 3 brokers",
		"--brokers 0,1 --exclude 7":                          "broker 7 is not among --brokers",
		"--brokers 0:a,1":                                    "broker 1 has no rack",
		"--brokers 0,0":                                      "broker 0 is listed twice",
		"--brokers 0:":                                       `want ID or ID:RACK, got "0:"`,
		"--brokers one":                                      `want ID or ID:RACK, got "one"`,
		"--brokers 0 --partitions 0":                         "must be at least 1",
		"--brokers 0 --partitions 9999999999":                "more than the limit of 1000000",
		"":                                                   `"brokers" not set`,
	} {
		stdout, stderr, status := runAssign(t, "--partitions 1 --replication-factor 1 "+flags)
		require.Equal(t, exitUsage, status, flags)
		require.Contains(t, stderr, want)
		require.Empty(t, stdout)
	}
}
