package recipes

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const (
	patience  = time.Minute
	consumers = 3
	kills     = 25
	// A life appends up to jobsInALife of jobBytes, which is a segment and a half.
	jobsInALife, jobBytes = 96, 16 << 10
	childVariable         = "STRAKE_QUEUE"
)

// TestMain makes a queue of the test binary, given a directory, a first id and a number of jobs.
func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		os.Exit(m.Run())
	}
	first, firstErr := strconv.Atoi(os.Args[2])
	count, countErr := strconv.Atoi(os.Args[3])
	err := errors.Join(firstErr, countErr)
	if err == nil {
		err = serveQueue(os.Args[1], first, count)
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// serveQueue runs until it fails or its parent has gone. It prints "put ID" for a job that it
// has appended, "did ID" for one that a consumer does, and "start OFFSET" as the log start rises.
func serveQueue(dir string, first, count int) error {
	jobs, _, err := openQueue(dir)
	if err != nil {
		return err
	}
	failed := make(chan error)
	for me := range int64(consumers) {
		go func() {
			failed <- consume(context.Background(), jobs, me, consumers, func(job record.Record) error {
				_, err := fmt.Println("did", binary.BigEndian.Uint64(job.Value))
				return err
			})
		}()
	}
	go func() {
		job := record.Record{Value: make([]byte, jobBytes)}
		for id := first; id < first+count; id++ {
			binary.BigEndian.PutUint64(job.Value, uint64(id))
			if _, err := jobs.Append(job); err != nil {
				failed <- err
			}
			fmt.Println("put", id)
		}
	}()
	go func() {
		_, err := os.Stdin.Read(make([]byte, 1))
		failed <- err
	}()
	changed := make(chan struct{}, 1)
	jobs.Notify(changed)
	for start := int64(0); ; {
		if now := jobs.Offsets().LogStart; now > start {
			start = now
			fmt.Println("start", start)
		}
		select {
		case err := <-failed:
			return err
		case <-changed:
		}
	}
}

// A ledger is what the lives of a queue have said.
type ledger struct {
	put  []int
	done map[int]int
}

func (l *ledger) missing() (ids []int) {
	for _, id := range l.put {
		if l.done[id] == 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

// live runs the queue, and kills it at the first line for which ends is true.
func (l *ledger) live(t *testing.T, dir string, first int, ends func(word string, number int) bool) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	child := exec.CommandContext(ctx, os.Args[0], dir, strconv.Itoa(first), strconv.Itoa(jobsInALife))
	child.Env, child.Stderr = append(os.Environ(), childVariable+"=1"), t.Output()
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())

	killed := false
	for lines := bufio.NewReader(out); ; {
		var word string
		var number int
		if _, err := fmt.Fscanln(lines, &word, &number); err != nil {
			require.ErrorIs(t, err, io.EOF)
			break
		}
		switch word {
		case "put":
			l.put = append(l.put, number)
		case "did":
			l.done[number]++
		}
		if !killed && ends(word, number) {
			require.NoError(t, child.Process.Kill())
			killed = true
		}
	}
	_ = child.Wait()
	require.True(t, killed, "the queue stopped, with the jobs %v left", l.missing())
	require.Equal(t, syscall.SIGKILL, child.ProcessState.Sys().(syscall.WaitStatus).Signal())
}

func diskUsed(t *testing.T, dir string) (bytes int64) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		require.NoError(t, err)
		bytes += info.Size()
	}
	return bytes
}

func logEnd(t *testing.T, dir string) int {
	l, err := log.Open(dir, log.Options{ReadOnly: true})
	require.NoError(t, err)
	defer l.Close()
	return int(l.Offsets().LogEnd)
}

func TestAQueueThatIsKilledMissesNoJobAndStaysSmall(t *testing.T) {
	t.Parallel()
	// Of three lives, two end amid the work, mostly before the first pass of the upkeep. The third
	// ends as retention frees what it has begun with. So the log has at most four lives' jobs.
	const maxBytes = 4*jobsInALife*jobBytes + 1<<20
	dir, random := filepath.Join(t.TempDir(), "jobs-0"), rand.New(rand.NewPCG(1, 1))
	l, peak := ledger{done: make(map[int]int)}, int64(0)
	for life := range kills {
		lines := 1 + random.IntN(2*jobsInALife)
		ends := func(string, int) bool {
			lines--
			return lines == 0
		}
		if life%3 == 2 {
			end := logEnd(t, dir)
			ends = func(word string, start int) bool { return word == "start" && start >= end }
		}
		l.live(t, dir, life*jobsInALife, ends)
		peak = max(peak, diskUsed(t, dir))
		require.Less(t, peak, int64(maxBytes), "after life %d", life)
	}
	last := (kills+1)*jobsInALife - 1
	l.live(t, dir, kills*jobsInALife, func(string, int) bool { return l.put[len(l.put)-1] == last && len(l.missing()) == 0 })
	require.Empty(t, l.missing())
	require.Len(t, l.done, logEnd(t, dir), "also those whose append had yet to return")

	repeats := 0
	for _, times := range l.done {
		repeats += times - 1
	}
	require.LessOrEqual(t, repeats, kills*consumers, "a kill repeats one job of each consumer at most")
	require.Greater(t, len(l.put)*jobBytes, 3*maxBytes/2, "too little was written for the bound to mean anything")
	t.Logf("%d kills: %d jobs of %d MiB in all, %d done again, at most %d KiB on the disk", kills, len(l.put), len(l.put)*jobBytes>>20, repeats, peak>>10)
}
