package crashtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// A volumeExplorer is an explorer of hosts.
type volumeExplorer struct {
	plan   *plan
	random *rand.Rand
	// After one crash in followEvery, the next host is crashed too.
	followEvery int
	// It crashes a host at one step in stepsPerCrash.
	stepsPerCrash int
	// meddle, unless nil, changes each image before it is inspected.
	meddle func(*simfs.FS) error

	states, inRecovery int // the crash states checked so far, and those that follow another
	err                error
}

func newVolumeExplorer(plan *plan, seed uint64) *volumeExplorer {
	return &volumeExplorer{plan: plan, random: rand.New(rand.NewPCG(seed, 1)), followEvery: 250, stepsPerCrash: 1}
}

// explore runs a host on a disk, and returns the first promise that is broken.
func (e *volumeExplorer) explore(disk *simfs.FS, before estate, crashes int, work hostAction) error {
	h := newHost(e.plan, disk, before, e.random.Uint64())
	defer h.stop()
	seen := map[crashState]bool{}
	h.beforeStep = func(step simfs.Step) {
		if e.random.IntN(e.stepsPerCrash) == 0 {
			e.crash(h, "before step "+step.String(), seen, crashes+1)
		}
	}
	if err := work(h); err != nil && e.err == nil {
		e.err = h.explain(err)
	}
	e.crash(h, "at the end", seen, crashes+1)
	return e.err
}

// crash checks what a kill, and a few power losses, would leave of a host now.
func (e *volumeExplorer) crash(h *host, when string, seen map[crashState]bool, crashes int) {
	for _, end := range [...]ending{{}, {true, simfs.LoseAll}, {true, e.random.Uint64()}, {true, e.random.Uint64()}} {
		if e.err != nil {
			return
		}
		image := end.of(h.disk)
		state := crashState{len(h.story), end.powerLost, hashFiles(image)}
		if seen[state] {
			continue
		}
		seen[state] = true
		e.states++
		if crashes > 1 {
			e.inRecovery++
		}
		left := h.estate().after(end.String()+" "+when, end.powerLost)
		if err := e.inspect(image.Clone(), left); err != nil {
			e.err = h.explain(fmt.Errorf("%v %s: %w", end, when, err))
		} else if crashes < maxCrashes && e.followEvery > 0 {
			e.follow(image, left, crashes, len(left.doubts) > 0 || !end.powerLost && isSyncing(h.disk))
		}
	}
}

func (e *volumeExplorer) inspect(image *simfs.FS, left estate) error {
	if e.meddle != nil {
		if err := e.meddle(image); err != nil {
			return err
		}
	}
	return inspectVolume(e.plan, image.Clone(), left, e.random)
}

// An ending is a kill, or a power loss with a seed.
type ending struct {
	powerLost bool
	seed      uint64
}

// of returns a disk that skips no call, so that only what has been skipped so far is at stake.
func (e ending) of(disk *simfs.FS) (image *simfs.FS) {
	if e.powerLost {
		image = disk.Crash(e.seed)
	} else {
		image = disk.Clone()
	}
	image.Ignore(0)
	return image
}

func (e ending) String() string {
	if e.powerLost {
		return fmt.Sprintf("power lost (%d)", e.seed)
	}
	return "killed"
}

// successions are the ways to go on from a crash, each of which begins with a replay.
var successions = []hostAction{
	(*host).openAll,
	(*host).openLogs,
	removeLog,
	func(h *host) error { return h.live(4) },
	inOrder((*host).openVolume, reopenVolume),
	inOrder((*host).openVolume, removeLog, actOnAnyLog),
}

// follow goes on from some of the crashes, and leaves any error in e.err. It favours those
// that are delicate: during a commit, or a kill during a sync.
func (e *volumeExplorer) follow(image *simfs.FS, left estate, crashes int, delicate bool) {
	odds := e.followEvery * crashes * crashes * crashes
	if delicate {
		odds /= 4
	}
	if e.random.IntN(odds) == 0 {
		_ = e.explore(image, left, crashes, successions[e.random.IntN(len(successions))])
	}
}

// inspectVolume checks an image as readers find it, as a volume does, and as writers do that
// open each log alone. One of the latter two is interrupted by a further crash.
func inspectVolume(plan *plan, image *simfs.FS, left estate, random *rand.Rand) error {
	defer image.Mount()()
	read, err := readLogs(plan, image, left)
	if err == nil {
		err = verifyLogs(plan, image, read)
	}
	if err != nil {
		return fmt.Errorf("read-only: %w", err)
	}
	if err := recoverWhileFull(plan, image, left, random); err != nil {
		return fmt.Errorf("recovery on a full disk: %w", err)
	}
	image.SetCapacity(simfs.Unlimited)
	inVolume := random.IntN(2) == 0
	recovered, err := recoverAtOnce(newHost(plan, image.Clone(), left, random.Uint64()), inVolume, read)
	if err != nil {
		return err
	}
	return recoverInTwoGoes(newHost(plan, image.Clone(), left, random.Uint64()), !inVolume, recovered)
}

// readLogs returns the promise that each log keeps to a reader, or nil where there is no log.
func readLogs(plan *plan, image *simfs.FS, left estate) ([]*promise, error) {
	read := make([]*promise, len(plan.logs))
	for i, legacy := range left.logs {
		dir := dirOf(&plan.logs[i])
		l, err := log.Open(image.Path(dir), on(image, plan.logs[i].reading()))
		if (!legacy.created || legacy.removing) && isNoLog(err) {
			continue
		}
		if err == nil {
			var kept promise
			_, kept, err = check(l, legacy.promises)
			read[i], err = &kept, errors.Join(err, l.Close())
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", dir, err)
		}
	}
	return read, nil
}

func verifyLogs(plan *plan, image *simfs.FS, read []*promise) error {
	for i := range plan.logs {
		if read[i] == nil {
			continue
		}
		found, err := log.Verify(context.Background(), image.Path(dirOf(&plan.logs[i])), on(image, log.Options{}))
		if err != nil {
			return err
		}
		if len(found.Damage) > 0 {
			return fmt.Errorf("Verify: %w", found.Damage[0])
		}
	}
	if image.Steps() > 0 {
		return fmt.Errorf("it has written:\n%v", image.Trace())
	}
	return checkLeaks(image)
}

// recoverWhileFull lets a replay run out of room, which must cost nothing once there is some.
func recoverWhileFull(plan *plan, image *simfs.FS, left estate, random *rand.Rand) error {
	if capacity, _ := image.Capacity(image.Root()); capacity == simfs.Unlimited {
		return nil
	}
	h := newHost(plan, image.Clone(), left, random.Uint64())
	defer h.stop()
	if err := h.openAll(); err != nil && !vfs.IsFull(err) {
		return h.explain(err)
	}
	next := h.successor(random.Uint64())
	defer next.stop()
	next.disk.SetCapacity(simfs.Unlimited)
	return next.explain(next.take((*host).openAll))
}

// successor returns a host on what a power loss would leave now.
func (h *host) successor(seed uint64) *host {
	return newHost(h.plan, h.disk.Crash(seed), h.estate().after(fmt.Sprintf("power lost again (%d)", seed), true), seed)
}

// recoverLog opens a log, which must leave no work undone.
func (h *host) recoverLog(i int, inVolume bool) error {
	if inVolume && h.volume == nil {
		if err := h.openVolume(); err != nil {
			return err
		}
	}
	p := h.members[i]
	if err := h.open(p); err != nil {
		return fmt.Errorf("%s: %w", p.dir, err)
	}
	offsets := p.log.Offsets()
	if slices.ContainsFunc(p.now().written.from(offsets.Durable), func(b batch) bool { return !b.isMarker() }) {
		return fmt.Errorf("%s: recovery has left records unsynced: %+v", p.dir, offsets)
	}
	return p.checkNoMarkerIsOwed()
}

// recoverAtOnce returns what each log holds, which must be what its reader has found. That, and
// what is then appended, must survive a power loss. It stops the host.
func recoverAtOnce(h *host, inVolume bool, read []*promise) (recovered []promise, err error) {
	defer h.stop()
	defer func() { err = h.explain(err) }()
	recovered = make([]promise, len(h.members))
	for _, i := range h.random.Perm(len(h.members)) {
		if err := h.recoverLog(i, inVolume); err != nil {
			return nil, err
		}
		p := h.members[i]
		recovered[i] = p.now()
		if read[i] != nil && !recovered[i].isRecoveryOf(*read[i]) {
			return nil, fmt.Errorf("%s: a reader has found %s, and recovery %s", p.dir, read[i].describe(), recovered[i].describe())
		}
		if err := errors.Join(checkRetry(p.log, recovered[i].written), p.goOnAfterRecovery()); err != nil {
			return nil, fmt.Errorf("%s: %w", p.dir, err)
		}
	}
	next := h.successor(h.random.Uint64N(8))
	defer next.stop()
	if _, err := readLogs(h.plan, next.disk, next.estate()); err != nil {
		return nil, fmt.Errorf("second crash: %w", err)
	}
	return recovered, nil
}

// recoverInTwoGoes opens some logs, and the others only after a power loss. Each must hold what
// was recovered at once, unless that loss can have cost it something. It stops the host.
func recoverInTwoGoes(h *host, inVolume bool, recovered []promise) error {
	defer h.stop()
	order, exposed := h.random.Perm(len(h.members)), h.followsKill
	crashAt, mustAgree := 1+h.random.IntN(len(order)), true
	for n, i := range order {
		if n == crashAt {
			h = h.successor(h.random.Uint64())
			defer h.stop()
			inVolume, mustAgree = h.random.IntN(2) == 0, !exposed
		}
		if err := h.recoverLog(i, inVolume); err != nil {
			return h.explain(err)
		}
		if p := h.members[i]; mustAgree && (!p.now().isRecoveryOf(recovered[i]) || p.now().end != recovered[i].end) {
			return h.explain(fmt.Errorf("%s: one way in has found %s, and this %s", p.dir, recovered[i].describe(), p.now().describe()))
		}
	}
	return nil
}

// isRecoveryOf reports whether a log holds what was found in it before, and no more but for the
// markers of local transactions. Both promises must have been narrowed.
func (p promise) isRecoveryOf(before promise) bool {
	if p.start != before.start || p.replicated && before.replicated && p.highWatermark.highest != before.highWatermark.highest {
		return false
	}
	added, start := p.written.from(before.end), p.start.lowest
	return p.end == before.end+int64(len(added)) &&
		!slices.ContainsFunc(added, func(b batch) bool { return !b.isMarker() || !b.isLocal() }) &&
		slices.EqualFunc(p.written.below(before.end).from(start), before.written.from(start), func(a, b batch) bool {
			return a.header == b.header && slices.Equal(a.entries, b.entries)
		})
}

func (p promise) describe() string {
	return fmt.Sprintf("offsets %d to %d with high watermark %d in %v", p.start.lowest, p.end, p.highWatermark.highest, p.written.from(p.start.lowest))
}
