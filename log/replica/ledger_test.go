package replica_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
)

// A ledger has what a history has promised.
type ledger struct {
	// committed has each record that was acknowledged, or seen below a high watermark.
	committed map[int64]string
	sent      int
	// deleted is the greatest offset before which a deletion was acknowledged, and deletable the
	// greatest before which one was asked for.
	deleted, deletable int64
	forgiven           bool
}

func newLedger() ledger { return ledger{committed: map[int64]string{}} }

// forgive withdraws the promises, as an unclean election does.
func (l *ledger) forgive() { l.forgiven = true }

func (l *ledger) commit(t *testing.T, offset int64, value string) {
	if earlier, found := l.committed[offset]; found && earlier != value && !l.forgiven {
		t.Fatalf("committed offset %d was %s, and is now %s", offset, earlier, value)
	}
	l.committed[offset] = value
}

func (l *ledger) checkReplica(t *testing.T, replica *log.Log) {
	for r, err := range replica.Records(log.Earliest, log.ReadUncommitted) {
		require.NoError(t, err)
		l.commit(t, r.Offset, string(r.Value))
	}
}

// checkLeader is for the leader of the newest epoch, which must have all that was promised.
func (l *ledger) checkLeader(t *testing.T, leader *log.Log) {
	if l.forgiven {
		return
	}
	start := leader.Offsets().LogStart
	require.GreaterOrEqual(t, start, l.deleted, "deleted records are back")
	require.LessOrEqual(t, start, l.deletable, "records are gone that nobody deleted")
	held := map[int64]string{}
	for r, err := range leader.Records(log.Earliest, log.ReadReplica) {
		require.NoError(t, err)
		held[r.Offset] = string(r.Value)
	}
	for offset, value := range l.committed {
		if offset >= start && held[offset] != value {
			t.Fatalf("committed offset %d was %s, and the leader has %q", offset, value, held[offset])
		}
	}
}

func storedBytes(t *testing.T, l *log.Log) (all []byte) {
	for next := l.Offsets().LogStart; next < l.Offsets().LogEnd; {
		fetched, err := l.Fetch(t.Context(), log.FetchRequest{Offset: next, Isolation: log.ReadReplica})
		require.NoError(t, err)
		batches, err := fetched.Bytes()
		require.NoError(t, err)
		require.NoError(t, fetched.Close())
		all = append(all, batches...)
		next = fetched.NextOffset
	}
	return all
}
