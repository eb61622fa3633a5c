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
	// compacted lets a record go for a later one with its key.
	compacted bool
	// places has the offset of each committed value.
	places map[string]int64
	// hidden has the values of transactions that nobody has begun to commit, and shown those whose
	// commit was acknowledged.
	hidden, shown map[string]bool
}

func newLedger() ledger {
	return ledger{committed: map[int64]string{}, places: map[string]int64{}, hidden: map[string]bool{}, shown: map[string]bool{}}
}

func keyOf(value string) string { return value[len(value)-1:] }

// forgive withdraws the promises, as an unclean election does.
func (l *ledger) forgive() { l.forgiven = true }

func (l *ledger) commit(t *testing.T, offset int64, value string) {
	if earlier, found := l.committed[offset]; found && earlier != value && !l.forgiven {
		t.Fatalf("committed offset %d was %s, and is now %s", offset, earlier, value)
	}
	// A replica that was reset knows no producer of what has been deleted.
	if earlier, found := l.places[value]; found && earlier != offset && min(earlier, offset) >= l.deletable && !l.forgiven {
		t.Fatalf("%s is committed at both %d and %d", value, earlier, offset)
	}
	l.committed[offset] = value
	l.places[value] = offset
}

func (l *ledger) checkReplica(t *testing.T, replica *log.Log) {
	for r, err := range replica.Records(log.Earliest, log.ReadUncommitted) {
		require.NoError(t, err)
		l.commit(t, r.Offset, string(r.Value))
	}
	if len(l.hidden) == 0 || l.forgiven {
		return
	}
	for _, value := range valuesIn(t, replica, log.ReadCommitted) {
		if l.hidden[value] {
			t.Fatalf("%s is read as committed, and its transaction is open or aborted", value)
		}
	}
}

func valuesIn(t *testing.T, l *log.Log, isolation log.Isolation) (values []string) {
	for r, err := range l.Records(log.Earliest, isolation) {
		require.NoError(t, err)
		values = append(values, string(r.Value))
	}
	return values
}

// checkEqual is for a replica that has caught up with its leader, when all is committed.
func (l *ledger) checkEqual(t *testing.T, leader, replica *log.Log) {
	if l.compacted {
		// Each replica compacts in its own time, and an unclean election may take the later record.
		if !l.forgiven {
			require.Equal(t, newestValues(t, leader), newestValues(t, replica))
		}
		return
	}
	require.Equal(t, storedBytes(t, leader), storedBytes(t, replica))
	if l.deletable == 0 {
		require.Equal(t, leader.Offsets().LastStable, replica.Offsets().LastStable)
	}
	o, read := replica.Offsets(), valuesIn(t, replica, log.ReadCommitted)
	for value := range l.shown {
		if at := l.places[value]; !l.forgiven && o.LogStart <= at && at < o.LastStable {
			require.Contains(t, read, value, "its transaction was committed")
		}
	}
}

func newestValues(t *testing.T, l *log.Log) map[string]string {
	newest := map[string]string{}
	for _, value := range valuesIn(t, l, log.ReadCommitted) {
		newest[keyOf(value)] = value
	}
	return newest
}

// checkLeader is for the leader of the newest epoch, which must have all that was promised.
func (l *ledger) checkLeader(t *testing.T, leader *log.Log) {
	if l.forgiven {
		return
	}
	start := leader.Offsets().LogStart
	require.GreaterOrEqual(t, start, l.deleted, "deleted records are back")
	require.LessOrEqual(t, start, l.deletable, "records are gone that nobody deleted")
	held, newest := map[int64]string{}, map[string]int64{}
	for r, err := range leader.Records(log.Earliest, log.ReadReplica) {
		require.NoError(t, err)
		held[r.Offset] = string(r.Value)
		newest[string(r.Key)] = r.Offset
	}
	for offset, value := range l.committed {
		replaced := l.compacted && held[offset] == "" && newest[keyOf(value)] > offset
		if offset >= start && held[offset] != value && !replaced {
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
