package group

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/sample"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func position(t *testing.T, c *Coordinator) int64 {
	committed, _, err := c.Offsets("g")
	require.NoError(t, err)
	return committed[table.Partition{Topic: "t"}].Offset
}

func compact(t *testing.T, l *log.Log) {
	require.NoError(t, l.Roll())
	_, err := l.Clean(t.Context())
	require.NoError(t, err)
}

func TestTheLatestCommitWinsInWhateverOrderTransactionsEnd(t *testing.T) {
	type commit struct{ step, offset int64 }
	disk, random := simfs.New(1), rand.New(rand.NewPCG(1, 2))
	t.Cleanup(disk.Mount())
	c := open(t, disk.Path("offsets"))
	var latest commit
	pending := map[string]commit{}
	for step := range int64(1500) {
		next, transaction := commit{step, random.Int64N(1000)}, fmt.Sprint(random.IntN(3))
		switch choice := random.IntN(20); {
		case choice < 1:
			commitAll(t, c, "", 1, next.offset)
			latest = next
		case choice < 10:
			commitAll(t, c, transaction, 1, next.offset)
			pending[transaction] = next
		case choice < 18:
			commits := choice < 16
			require.NoError(t, c.EndTransaction("g", transaction, commits))
			if held, found := pending[transaction]; found && commits && held.step >= latest.step {
				latest = held
			}
			delete(pending, transaction)
		case choice < 19:
			compact(t, c.Log())
		default:
			require.NoError(t, c.Close())
			c = open(t, disk.Path("offsets"))
		}
		require.Equal(t, latest.offset, position(t, c), "step %d", step)
	}
}

// withoutOrder returns the records that the first release wrote for steps such as
// "a=5", a commit in transaction a, "a=" for its end, and "=5" for what that committed.
func withoutOrder(steps string) (records []record.Record) {
	for step := range strings.FieldsSeq(steps) {
		transaction, offset, _ := strings.Cut(step, "=")
		line := `{"group":"g","topic":"t","partition":0}`
		if transaction != "" {
			line = `{"group":"g","topic":"t","partition":0,"transaction":"` + transaction + `"}`
		}
		if offset != "" {
			line += ` {"offset":` + offset + `,"leader_epoch":0}`
		}
		records = append(records, sample.Parse(line))
	}
	return records
}

func TestTheLatestCommitWinsAmongOffsetsStoredWithoutAnOrder(t *testing.T) {
	for _, c := range []struct {
		stored, ends string
		want         int64
	}{
		{"a=5 b=10", "b a", 10},
		{"a=10 b=5", "b a", 5},
		{"a=5 b=10", "a b", 10},
		{"=10 a=5", "a", 5},
		{"a=5 b=10 =10 b=", "a", 10},
		{"a=10 b=5 b= =5", "a", 5},
		{"b=10 a=5 =10 b=", "a", 5},
		{"a=5 =10 b=", "a", 10}, // compacted
		{"a=10 b= =5", "a", 10}, // compacted
	} {
		disk := simfs.New(1)
		t.Cleanup(disk.Mount())
		dir := disk.Path("offsets")
		sample.Write(t, dir, withoutOrder(c.stored)...)
		for transaction := range strings.FieldsSeq(c.ends) {
			coordinator := open(t, dir)
			require.NoError(t, coordinator.EndTransaction("g", transaction, true))
			compact(t, coordinator.Log())
			require.NoError(t, coordinator.Close())
		}
		require.Equal(t, c.want, position(t, open(t, dir)), c.stored)
	}
}

func TestAStoredOrderOutweighsTheOrderOfTheRecords(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Read(t, "testdata/order-1.txt")...)
	c := open(t, dir)
	for _, transaction := range []string{"later", "earlier"} {
		require.NoError(t, c.EndTransaction("g", transaction, true))
		require.EqualValues(t, 5, position(t, c))
	}
}
