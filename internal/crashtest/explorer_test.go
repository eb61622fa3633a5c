package crashtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"syscall"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// An explorer crashes processes at every step, and checks what each crash leaves.
type explorer struct {
	profile *profile
	random  *rand.Rand
	// After one crash in followEvery, the next process is crashed at every step too.
	followEvery int
	// It crashes a process at one step in stepsPerCrash.
	stepsPerCrash int

	states int // the crash states checked so far
	err    error
}

func newExplorer(profile *profile, seed uint64) *explorer {
	return &explorer{profile: profile, random: rand.New(rand.NewPCG(seed, 1)), followEvery: 100, stepsPerCrash: 1}
}

// maxCrashes is the most crashes in a row.
const maxCrashes = 3

// explore runs a process on a disk, and returns the first promise that is broken.
func (e *explorer) explore(disk *simfs.FS, before legacy, crashes int, work func(*process) error) error {
	defer disk.Mount()()
	p := newProcess(e.profile, disk, before, e.random.Uint64())
	defer p.stop()
	seen := map[crashState]bool{}
	p.beforeStep = func(step simfs.Step) {
		if e.random.IntN(e.stepsPerCrash) == 0 {
			e.crash(p, "before step "+step.String(), seen, crashes+1)
		}
	}
	if err := work(p); err != nil && e.err == nil {
		e.err = p.explain(err)
	}
	e.crash(p, "at the end", seen, crashes+1)
	return e.err
}

// A crashState tells apart the images that one process can leave. The same bytes
// count again only if other promises have been made since.
type crashState struct {
	calls     int
	powerLost bool
	files     uint64
}

func hashFiles(disk *simfs.FS) (sum uint64) {
	for name, data := range disk.Files() {
		sum += xxhash.Sum64(append(data, name...))
	}
	return sum
}

// crash checks what a kill, and a few power losses, would leave of a process now.
func (e *explorer) crash(p *process, when string, seen map[crashState]bool, crashes int) {
	try := func(image *simfs.FS, powerLost bool, what string) {
		state := crashState{len(p.story), powerLost, hashFiles(image)}
		if e.err != nil || seen[state] {
			return
		}
		seen[state] = true
		left := p.legacy
		if left.story = append(slices.Clip(left.story), what+" "+when); powerLost {
			left.promises = left.promises.afterPowerLoss()
		}
		e.states++
		if err := inspect(e.profile, image.Clone(), left); err != nil {
			e.err = p.explain(fmt.Errorf("%s %s: %w", what, when, err))
		} else if crashes < maxCrashes && e.followEvery > 0 {
			e.follow(image, left, crashes, !powerLost && isSyncing(p.disk))
		}
	}
	if e.err != nil {
		return
	}
	try(p.disk.Clone(), false, "killed")
	for _, seed := range [...]uint64{simfs.LoseAll, e.random.Uint64(), e.random.Uint64(), e.random.Uint64()} {
		try(p.disk.Crash(seed), true, fmt.Sprintf("power lost (%d)", seed))
	}
}

// follow goes on from some of the crashes, and leaves any error in e.err. It
// favours a kill during a sync, since recovery then reads what may yet be lost.
func (e *explorer) follow(image *simfs.FS, left legacy, crashes int, killedInSync bool) {
	if e.random.IntN(e.followEvery*crashes) == 0 {
		_ = e.explore(image, left, crashes, func(p *process) error { return p.live(3) })
	} else if killedInSync && e.random.IntN(e.followEvery*crashes*crashes) < 20 {
		_ = e.explore(image, left, crashes, script())
	}
}

// isSyncing reports whether the step under way syncs names, a log's state or cursors, or a journal.
func isSyncing(disk *simfs.FS) bool {
	step := lastStep(disk)
	return step.Op == simfs.SyncDir || step.Op == simfs.Sync && (path.Base(step.Path) == layout.StateFile || isCursors(step.Path) || isJournal(step.Path))
}

func isCursors(name string) bool { return path.Base(name) == layout.CursorsFile }

func lastStep(disk *simfs.FS) simfs.Step {
	trace := disk.Trace()
	return trace[len(trace)-1]
}

// inspect checks an image as a reader and as a writer find it, and then that
// what the writer has found and added survives a power loss.
func inspect(profile *profile, image *simfs.FS, left legacy) error {
	defer image.Mount()()
	seenByReader, err := inspectReadOnly(profile, image, left)
	if err != nil {
		return fmt.Errorf("read-only: %w", err)
	}
	p := newProcess(profile, image, left, uint64(left.values))
	defer p.stop()
	if !left.created {
		image.SetCapacity(simfs.Unlimited)
	}
	if err := p.open(); err != nil {
		return fmt.Errorf("recovery: %w", err)
	}
	// A full disk may have left no room for markers, which then need another open.
	if image.SetCapacity(simfs.Unlimited); wasFull(image) {
		return reopen(p)
	}
	recovered, offsets := p.now(), p.log.Offsets()
	aborted := int64(p.log.Recovery().AbortedTransactions)
	switch {
	case seenByReader != nil && (seenByReader.LogStart != offsets.LogStart || seenByReader.LogEnd != offsets.LogEnd-aborted):
		return fmt.Errorf("a reader found %+v, and recovery %+v", seenByReader.Offsets, offsets)
	case offsets.Durable < offsets.LogEnd-aborted:
		return fmt.Errorf("recovery has left records unsynced: %+v", offsets)
	case !recovered.replicated && len(recovered.written.openLocal()) > 0:
		return errors.New("recovery has left a local transaction open")
	}
	if err := checkRetry(p.log, recovered.written); err != nil {
		return err
	}
	if err := p.goOnAfterRecovery(); err != nil {
		return err
	}
	again := image.Crash(uint64(image.Steps()+left.values) % 8)
	defer again.Mount()()
	l, err := open(again, profile.reading())
	if err == nil {
		defer l.Close()
		_, _, err = check(l, p.promises.afterPowerLoss())
	}
	if err != nil {
		return fmt.Errorf("second crash: %w\nrecovery's steps:\n%v", err, image.Trace())
	}
	return nil
}

// goOnAfterRecovery appends. It asks a key index only then, or never, so that its files meet other
// records than those that they were made for.
func (p *process) goOnAfterRecovery() error {
	if err := appendPlain(p); err != nil {
		return fmt.Errorf("append after recovery: %w", err)
	}
	if p.profile.options.KeyIndex && p.disk.Steps()%2 == 0 {
		return lookUp(p)
	}
	return nil
}

func wasFull(disk *simfs.FS) bool {
	return slices.ContainsFunc(disk.Trace(), func(step simfs.Step) bool { return errors.Is(step.Err, syscall.ENOSPC) })
}

// inspectReadOnly returns no observation if the log has yet to be created.
func inspectReadOnly(profile *profile, image *simfs.FS, left legacy) (*observation, error) {
	l, err := open(image, profile.reading())
	if !left.created && isNoLog(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	o, _, err := check(l, left.promises)
	if err = errors.Join(err, l.Close()); err != nil {
		return nil, err
	}
	found, err := verify(image)
	switch {
	case err != nil:
		return nil, err
	case len(found.Damage) > 0:
		return nil, fmt.Errorf("Verify: %w", found.Damage[0])
	case image.Steps() > 0:
		return nil, fmt.Errorf("it has written:\n%v", image.Trace())
	}
	return o, checkLeaks(image)
}

func verify(disk *simfs.FS) (log.Verification, error) {
	return log.Verify(context.Background(), disk.Path(logDir), on(disk, log.Options{}))
}

// checkRetry sends again the oldest batch that a producer may still have in flight.
func checkRetry(l *log.Log, h history) error {
	const inFlight = 5
	sent := slices.DeleteFunc(slices.Clone(h), func(b batch) bool { return b.producer != idempotentID })
	if len(sent) == 0 {
		return nil
	}
	b := sent[max(len(sent)-inFlight, 0)]
	b.entries = make([]entry, b.count())
	if info, err := l.AppendBatch(b.encode()); err != nil || !info.Duplicate || info.FirstOffset != b.first {
		return fmt.Errorf("a retry of %+v gives %+v and error %v", b.header, info, err) //nolint:errorlint // it may be nil
	}
	return nil
}
