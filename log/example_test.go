package log_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	dir := must(os.MkdirTemp("", "orders"))
	defer os.RemoveAll(dir)

	l := must(log.Open(dir, log.Options{}))
	defer l.Close()

	// One atomic batch, on the disk when Append returns.
	info := must(l.Append(
		record.Record{Key: []byte("ada"), Value: []byte("tea")},
		record.Record{Key: []byte("bob"), Value: []byte("milk")},
	))
	fmt.Println("offsets", info.FirstOffset, "to", info.LastOffset)

	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		check(err)
		fmt.Printf("%d %s %s\n", r.Offset, r.Key, r.Value)
	}
	// Output:
	// offsets 0 to 1
	// 0 ada tea
	// 1 bob milk
}

// A durable queue keeps no position of its own: what has been acknowledged is
// gone, so after a restart the work begins at the log start.
func Example_queue() {
	dir := must(os.MkdirTemp("", "jobs"))
	defer os.RemoveAll(dir)

	work := func(jobs *log.Log, n int) {
		for job, err := range jobs.Follow(context.Background(), log.Earliest, log.ReadCommitted) {
			check(err)
			fmt.Printf("did %s\n", job.Value)
			check(jobs.DeleteBefore(job.Offset + 1))
			if n--; n == 0 {
				break
			}
		}
	}

	jobs := must(log.Open(dir, log.Options{}))
	for _, job := range []string{"wash", "dry", "fold"} {
		must(jobs.Append(record.Record{Value: []byte(job)}))
	}
	work(jobs, 1)
	check(jobs.Close())

	fmt.Println("restart")
	jobs = must(log.Open(dir, log.Options{}))
	defer jobs.Close()
	work(jobs, 2)
	// Output:
	// did wash
	// restart
	// did dry
	// did fold
}

func ExampleLog_Begin() {
	dir := must(os.MkdirTemp("", "ledger"))
	defer os.RemoveAll(dir)
	l := must(log.Open(dir, log.Options{}))
	defer l.Close()

	mistake := must(l.Begin())
	must(mistake.Append(record.Record{Value: []byte("debit 500")}))

	transfer := must(l.Begin())
	must(transfer.Append(record.Record{Value: []byte("debit 5")}))
	must(transfer.Append(record.Record{Value: []byte("credit 5")}))
	check(transfer.Commit())
	fmt.Println("stable below", l.Offsets().LastStable)

	check(mistake.Abort())
	fmt.Println("stable below", l.Offsets().LastStable)
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		check(err)
		fmt.Printf("%d %s\n", r.Offset, r.Value)
	}
	// Output:
	// stable below 0
	// stable below 5
	// 1 debit 5
	// 2 credit 5
}

func ExampleLog_Scan() {
	dir := must(os.MkdirTemp("", "events"))
	defer os.RemoveAll(dir)
	l := must(log.Open(dir, log.Options{Sync: log.SyncNever}))
	defer l.Close()
	for range 1000 {
		must(l.Append(record.Record{Value: []byte("click")}))
	}

	total := 0
	check(l.Scan(context.Background(), log.Earliest, log.ReadUncommitted, func(r *record.View) bool {
		total += len(r.Value) // the bytes are the log's own, so they are not kept
		return true
	}))
	fmt.Println(total, "bytes")
	// Output: 5000 bytes
}

func ExampleLog_Clean() {
	dir := must(os.MkdirTemp("", "prices"))
	defer os.RemoveAll(dir)
	l := must(log.Open(dir, log.Options{Compaction: log.Compaction{Enabled: true}}))
	defer l.Close()
	for _, price := range [][2]string{{"tea", "3"}, {"milk", "1"}, {"tea", "4"}} {
		must(l.Append(record.Record{Key: []byte(price[0]), Value: []byte(price[1])}))
	}

	check(l.Roll()) // only sealed segments are compacted
	cleaned := must(l.Clean(context.Background()))
	fmt.Println("dropped", cleaned.Compacted.Records)
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		check(err)
		fmt.Printf("%d %s %s\n", r.Offset, r.Key, r.Value)
	}
	// Output:
	// dropped 1
	// 1 milk 1
	// 2 tea 4
}

func ExampleVolume_Commit() {
	dir := must(os.MkdirTemp("", "volume"))
	defer os.RemoveAll(dir)
	v := must(log.OpenVolume(dir, log.VolumeOptions{}))
	defer v.Close()
	orders := must(v.Open("orders-0", log.Options{}))
	outbox := must(v.Open("outbox-0", log.Options{}))

	order, mail := must(orders.Begin()), must(outbox.Begin())
	must(order.Append(record.Record{Value: []byte("tea for ada")}))
	must(mail.Append(record.Record{Value: []byte("thank ada")}))
	check(v.Commit(order, mail)) // a crash leaves both or neither

	for _, l := range []*log.Log{orders, outbox} {
		for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
			check(err)
			fmt.Println(string(r.Value))
		}
	}
	// Output:
	// tea for ada
	// thank ada
}

func ExampleLog_Cursor() {
	dir := must(os.MkdirTemp("", "jobs"))
	defer os.RemoveAll(dir)
	l := must(log.Open(dir, log.Options{}))
	must(l.Append(record.Record{Value: []byte("wash")}, record.Record{Value: []byte("dry")}))
	check(must(l.Cursor("laundry")).Ack(0))
	check(l.Close())

	l = must(log.Open(dir, log.Options{}))
	defer l.Close()
	c := must(l.Cursor("laundry"))
	for job, err := range l.Records(c.Position(), log.ReadCommitted) {
		check(err)
		fmt.Printf("did %s\n", job.Value)
		check(c.Ack(job.Offset))
	}
	fmt.Println("next is", c.Position())
	// Output:
	// did dry
	// next is 2
}

func ExampleLog_AppendIf() {
	dir := must(os.MkdirTemp("", "seats"))
	defer os.RemoveAll(dir)
	l := must(log.Open(dir, log.Options{KeyIndex: true}))
	defer l.Close()

	ctx, seat := context.Background(), []byte("12A")
	for _, name := range []string{"ada", "bob"} {
		_, err := l.AppendIf(ctx, seat, log.Absent, record.Record{Key: seat, Value: []byte(name)})
		if errors.Is(err, log.ErrUnexpectedOffset) {
			fmt.Printf("%s is too late: %s has it\n", name, must(l.Lookup(ctx, seat)).Value)
			continue
		}
		check(err)
	}
	// Output: bob is too late: ada has it
}

func ExampleLog_Lookup() {
	dir := must(os.MkdirTemp("", "prices"))
	defer os.RemoveAll(dir)
	l := must(log.Open(dir, log.Options{KeyIndex: true}))
	defer l.Close()
	for _, price := range [][2]string{{"tea", "3"}, {"tea", "4"}, {"milk", "1"}} {
		must(l.Append(record.Record{Key: []byte(price[0]), Value: []byte(price[1])}))
	}

	r := must(l.Lookup(context.Background(), []byte("tea")))
	fmt.Printf("%d %s\n", r.Offset, r.Value)
	// Output: 1 4
}

func ExampleLog_Backward() {
	dir := must(os.MkdirTemp("", "events"))
	defer os.RemoveAll(dir)
	l := must(log.Open(dir, log.Options{}))
	defer l.Close()
	for _, event := range []string{"ordered", "paid", "sent"} {
		must(l.Append(record.Record{Value: []byte(event)}))
	}

	for r, err := range l.Backward(log.Latest, log.ReadCommitted) {
		check(err)
		fmt.Printf("%d %s\n", r.Offset, r.Value)
	}
	// Output:
	// 2 sent
	// 1 paid
	// 0 ordered
}
