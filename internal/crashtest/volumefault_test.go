package crashtest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// failEachStep tries one case in stride, and returns the number of trials.
func (o volumeOutset) failEachStep(t *testing.T, stride int) (trials int) {
	h := o.begin()
	require.NoError(t, h.explain(h.take(o.actions...)))
	steps, acquisitions := h.disk.Trace(), h.disk.Acquisitions()
	h.stop()
	random := rand.New(rand.NewPCG(o.seed, 2))
	for _, m := range mishaps {
		for _, step := range steps {
			if (m.ops == 0 || step.Op&m.ops != 0) && random.IntN(stride) == 0 {
				trials++
				require.NoError(t, o.runTrial(m, step.Number, random.Uint64()), "%s at step %v", m.name, step)
			}
		}
	}
	for at := range acquisitions {
		for _, of := range []simfs.Resource{simfs.Descriptor, simfs.Mapping} {
			if random.IntN(stride) == 0 && (of == simfs.Descriptor || at%4 == 0) {
				trials++
				m := mishap{name: "shortage", strike: runOut(simfs.Shortage{Of: of, At: at + 1})}
				require.NoError(t, o.runTrial(m, 0, random.Uint64()), "%v at acquisition %d", syscall.Errno(of), at+1)
			}
		}
	}
	return trials
}

func TestAFailureAtAnyStepOfAVolumeLosesNothingThatWasPromised(t *testing.T) {
	t.Logf("%d failed steps", eachPlan(t, 1, func(t *testing.T, plan *plan, seed uint64) int {
		actions := append(randomActions(12), leaveWork, runTimers, commitTogether, reopenVolume)
		return freshVolume(plan, seed, actions...).failEachStep(t, share(400, 1))
	}))
}

func TestAFailureAtAnyStepOfAReplayLosesNothingThatWasPromised(t *testing.T) {
	t.Logf("%d failed steps", eachPlan(t, 1, func(t *testing.T, plan *plan, seed uint64) (trials int) {
		for _, powerLost := range []bool{false, true} {
			trials += interruptedWork(t, plan, seed, powerLost).failEachStep(t, share(400, 1))
		}
		return trials
	}))
}

// A volumeTrial is a host to which a mishap happens.
type volumeTrial struct {
	*host
	outset volumeOutset
	mishap mishap
	struck bool
}

// runTrial has a mishap strike at a step, or with 0 from the outset.
func (o volumeOutset) runTrial(m mishap, at int, seed uint64) error {
	t := &volumeTrial{host: o.begin(), outset: o, mishap: m}
	defer t.stop()
	if at == 0 {
		m.strike(t.disk)
	}
	const appendSteps = 40 // more than any takes
	t.faultIsNear = func(step simfs.Step) bool { return at <= step.Number+appendSteps }
	t.beforeStep = func(step simfs.Step) {
		if step.Number == at {
			t.struck = true
			m.strike(t.disk)
		}
	}
	return t.explain(t.run(seed))
}

// crash checks a kill or a power loss. Neighbouring trials take the others.
func (t *volumeTrial) crash() error {
	endings := [...]ending{{}, {true, simfs.LoseAll}, {true, t.random.Uint64()}}
	end := endings[t.random.IntN(len(endings))]
	if err := inspectVolume(t.plan, end.of(t.disk), t.estate().after(end.String(), end.powerLost), t.random); err != nil {
		return fmt.Errorf("%v: %w", end, err)
	}
	return nil
}

// run goes on until a call fails, or until the mishap has long gone unnoticed. The seed is for
// what follows.
func (t *volumeTrial) run(seed uint64) (err error) {
	patience := 5
	for actions := t.outset.actions; err == nil && len(actions) > 0 && patience > 0; actions = actions[1:] {
		err = t.take(actions[0])
		if t.struck {
			patience--
		}
	}
	if isBroken(err) && !isShortage(err) {
		return err
	}
	t.tell("error: %v", err)
	t.beforeStep, t.random = nil, rand.New(rand.NewPCG(seed, 3))
	if err := cmp.Or(t.checkWhatHasFailed(), t.crash()); err != nil {
		return err
	}
	if err := t.cope(); err != nil {
		return err
	}
	if err := t.take((*host).act, leaveWork, runTimers); err != nil {
		return fmt.Errorf("on the mended disk: %w", err)
	}
	if pending := t.volume.Stats().PendingBytes; pending > 0 {
		return fmt.Errorf("a checkpoint on the mended disk has left %d bytes", pending)
	}
	if err := t.take(onLog(0, appendPlain)); err != nil {
		return err
	}
	return cmp.Or(t.crash(), t.closeVolume(), t.checkPlain())
}

// checkWhatHasFailed requires that a failed sync is final for what it was to make durable, and
// that nothing else is.
func (t *volumeTrial) checkWhatHasFailed() error {
	step, journalFailed := failedSync(t.disk, func(step simfs.Step) bool { return step.Number > t.openedAt && isJournal(step.Path) })
	if t.volume != nil && (t.volume.Stats().Err != nil) != journalFailed {
		return fmt.Errorf("the volume's error is %v, and its failed sync %v", t.volume.Stats().Err, step) //nolint:errorlint // it may be nil
	}
	for _, p := range t.opened() {
		failure := p.log.Stats().Err
		_, ownFailed := failedSync(t.disk, func(step simfs.Step) bool { return strings.HasPrefix(step.Path, p.dir) })
		if failure != nil && !ownFailed && !journalFailed {
			return fmt.Errorf("%s has failed, though no sync has: %w", p.dir, failure)
		}
		step, promised := failedSync(t.disk, func(step simfs.Step) bool {
			return step.Number > p.openedAt && path.Dir(step.Path) == p.dir && (isSegment(step.Path) || isCursors(step.Path) || path.Base(step.Path) == layout.StateFile)
		})
		if failure == nil && promised {
			return fmt.Errorf("%s takes writes after step %v", p.dir, step)
		}
	}
	return nil
}

func (t *volumeTrial) mendDisk() {
	t.tell("the disk is mended")
	t.disk.Heal()
	t.disk.SetCapacity(simfs.Unlimited)
}

// cope leaves the volume and all its logs open on a sound disk. The power stays on, so that
// recovery reads pages which a failed sync has kept from the disk.
func (t *volumeTrial) cope() error {
	if err := t.freeSpace(); err != nil {
		return err
	}
	if t.volume == nil || t.volume.Stats().Err != nil || t.random.IntN(3) == 0 {
		return t.restart()
	}
	if t.random.IntN(2) == 0 { // so that the checkpoint meets the mishap too
		_ = runTimers(t.host)
	}
	if t.volume.Stats().Err != nil {
		return t.restart()
	}
	t.mendDisk()
	return t.goOn()
}

// freeSpace deletes records from some of the logs on a full disk.
func (t *volumeTrial) freeSpace() error {
	for _, p := range t.opened() {
		if !t.mishap.fills || len(p.promises) > 1 || t.random.IntN(3) > 0 {
			continue
		}
		if err := p.take((*process).look, deleteBefore); err != nil {
			return fmt.Errorf("%s, on a full disk: %w", p.dir, err)
		}
	}
	return nil
}

// restart closes everything while the disk is still at fault.
func (t *volumeTrial) restart() error {
	if err := t.closeAll(); err != nil {
		return err
	}
	if t.mishap.fills && !t.outset.lacksRecords && !slices.ContainsFunc(t.members, func(p *process) bool { return !p.created || p.removing }) {
		if err := t.openAll(); err != nil {
			return fmt.Errorf("opening on a full disk: %w", err)
		}
		if err := t.closeAll(); err != nil {
			return err
		}
	}
	t.mendDisk()
	return t.take((*host).openAll)
}

// closeAll returns only an error that the mishap does not excuse. It adds no promise.
func (t *volumeTrial) closeAll() (err error) {
	if t.volume != nil {
		err = t.closeVolumeWith(func(*process) {})
	}
	for _, p := range t.opened() {
		err = errors.Join(err, p.closeAfterError())
	}
	if isBroken(err) {
		return err
	}
	return checkLeaks(t.disk)
}

// goOn reopens only the logs that have failed, and tries a refused commit again.
func (t *volumeTrial) goOn() error {
	refused := t.refused
	for _, p := range t.opened() {
		if p.log.Stats().Err == nil {
			if err := cmp.Or(p.log.BecomeLeader(p.leaderEpoch), p.look()); err != nil {
				return fmt.Errorf("%s: the first call after the mishap: %w", p.dir, err)
			}
			continue
		}
		refused = nil
		if err := p.close(); isBroken(err) || !errors.Is(err, log.ErrFailed) {
			return fmt.Errorf("closing the failed log %s: %w", p.dir, err)
		}
	}
	if refused != nil {
		if err := t.take(func(h *host) error { return h.commit(refused) }); err != nil {
			return fmt.Errorf("committing again: %w", err)
		}
	}
	if t.random.IntN(2) == 0 { // which sets the entries of failed logs aside
		_ = runTimers(t.host)
	}
	for _, p := range t.opened() {
		// The model cannot tell which of its transactions a failed call has ended.
		if len(p.now().written.openLocal())+len(p.txns) > 0 {
			if err := p.close(); err != nil {
				return err
			}
		}
	}
	return t.take((*host).openLogs)
}

func TestAFailedReadDuringAReplayDiscardsNothing(t *testing.T) {
	t.Logf("%d failed reads", eachPlan(t, 1, func(t *testing.T, plan *plan, seed uint64) (trials int) {
		o := interruptedWork(t, plan, seed, true)
		for at := 1; o.failRead(t, at); at++ {
			trials++
		}
		require.Positive(t, trials)
		return trials
	}))
}

// failRead reports whether the actions make as many reads.
func (o volumeOutset) failRead(t *testing.T, at int) bool {
	trial := &volumeTrial{host: o.begin()}
	defer trial.stop()
	trial.disk.InjectRead(simfs.Fault{At: at})
	if err := trial.take(o.actions...); err != nil {
		require.ErrorContains(t, trial.explain(err), syscall.EIO.Error(), "read %d", at)
		require.NotErrorIs(t, err, log.ErrCorrupt, "read %d", at)
	}
	struck := trial.disk.Reads() >= at
	require.NoError(t, trial.explain(trial.restart()), "read %d", at)
	return struck
}
