package recipes

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func value(text string) record.Record { return record.Record{Value: []byte(text)} }

func committed(t *testing.T, l *log.Log) (values []string) {
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		require.NoError(t, err)
		values = append(values, string(r.Value))
	}
	return values
}

func openOutbox(t *testing.T, disk *simfs.FS) (v *log.Volume, orders, outbox *log.Log) {
	v = newVolume(t, disk.Path("shop"))
	orders, err := v.Open("orders-0", log.Options{})
	require.NoError(t, err)
	outbox, err = v.Open("outbox-0", log.Options{MaxBatchBytes: 1 << 10})
	require.NoError(t, err)
	return v, orders, outbox
}

func TestAnOrderAndItsMessageSurviveAPowerLossTogether(t *testing.T) {
	disk := newDisk(t)
	v, orders, outbox := openOutbox(t, disk)
	var crashes []*simfs.FS
	disk.BeforeStep(func(step simfs.Step) { crashes = append(crashes, disk.Clone().Crash(uint64(step.Number))) })
	require.NoError(t, placeOrder(v, orders, outbox, value("tea"), value("thanks")))
	disk.BeforeStep(nil)

	var placed []int
	for _, left := range append(crashes, disk.Clone().Crash(simfs.LoseAll)) {
		t.Cleanup(left.Mount())
		_, orders, outbox := openOutbox(t, left)
		count := len(committed(t, orders))
		require.Len(t, committed(t, outbox), count)
		placed = append(placed, count)
	}
	require.Equal(t, 0, placed[0])
	require.Equal(t, 1, placed[len(placed)-1])
}

func TestOnlyTheMessagesOfPlacedOrdersAreSent(t *testing.T) {
	v, orders, outbox := openOutbox(t, newDisk(t))
	sent := make(chan string, 3)
	startConsumers(t, outbox, 1, func(message record.Record) error {
		sent <- string(message.Value)
		return nil
	})
	for _, order := range []string{"tea", "milk"} {
		tooLarge := record.Record{Value: make([]byte, 2<<10)}
		require.ErrorIs(t, placeOrder(v, orders, outbox, value("refused"), tooLarge), log.ErrTooLarge)
		require.NoError(t, placeOrder(v, orders, outbox, value(order), value("send "+order)))
		require.Equal(t, "send "+order, <-sent)
	}
	require.Equal(t, []string{"tea", "milk"}, committed(t, orders))
}

func TestWritersOfOneStreamLoseNoEvent(t *testing.T) {
	const writers, each = 4, 25
	events, err := log.Open(newDisk(t).Path("events-0"), log.Options{KeyIndex: true})
	require.NoError(t, err)
	defer events.Close()
	increment := func(last []byte) []byte {
		n, _ := strconv.Atoi(string(last)) // a new stream has none
		return fmt.Append(nil, n+1)
	}
	var writing sync.WaitGroup
	for range writers {
		writing.Go(func() {
			for range each {
				assert.NoError(t, addEvent(t.Context(), events, []byte("ada"), increment))
				assert.NoError(t, addEvent(t.Context(), events, []byte("bob"), increment))
			}
		})
	}
	writing.Wait()

	next := writers * each
	require.NoError(t, history(t.Context(), events, []byte("ada"), func(r record.Record) bool {
		require.Equal(t, strconv.Itoa(next), string(r.Value))
		next--
		return true
	}))
	require.Zero(t, next)
	visits := 0
	require.NoError(t, history(t.Context(), events, []byte("bob"), func(record.Record) bool {
		visits++
		return visits < 3
	}))
	require.Equal(t, 3, visits)
	require.ErrorIs(t, history(t.Context(), events, []byte("eve"), nil), log.ErrNoRecord)
}

func TestADrillRestoresToATimeAndLeavesTheLogAsItIs(t *testing.T) {
	disk, noon := newDisk(t), time.Date(2024, 5, 1, 12, 0, 0, 0, time.UTC)
	l, err := log.Open(disk.Path("orders-0"), log.Options{})
	require.NoError(t, err)
	defer l.Close()
	billing, err := l.Cursor("billing")
	require.NoError(t, err)
	var all []string
	restore := func(scratch string, until time.Time, orders ...string) (values []string, position int64) {
		for _, order := range orders {
			info, err := l.Append(record.Record{Value: []byte(order), Timestamp: noon.Add(time.Duration(len(all)) * time.Hour)})
			require.NoError(t, err)
			require.NoError(t, billing.Ack(info.LastOffset))
			all = append(all, order)
		}
		restored, err := drill(t.Context(), l, disk.Path("backup"), disk.Path(scratch), until)
		require.NoError(t, err)
		defer restored.Close()
		c, err := restored.Cursor("billing")
		require.NoError(t, err)
		return committed(t, restored), c.Position()
	}

	values, position := restore("whole", time.Time{}, "tea", "milk")
	require.Equal(t, []string{"tea", "milk"}, values)
	require.EqualValues(t, 2, position)
	values, position = restore("until-three", noon.Add(3*time.Hour), "jam", "mistake")
	require.Equal(t, []string{"tea", "milk", "jam"}, values)
	require.EqualValues(t, 3, position)
	require.Equal(t, all, committed(t, l))
}
