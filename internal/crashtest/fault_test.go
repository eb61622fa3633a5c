package crashtest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A mishap befalls a disk at one step.
type mishap struct {
	name  string
	ops   simfs.Op // the kinds of step that it can strike, or zero for all
	fault *simfs.Fault
}

var mishaps = []mishap{
	{"EIO", 0, &simfs.Fault{}},
	{"lasting-EIO", 0, &simfs.Fault{Onward: true}},
	{"ENOSPC", ^simfs.Remove, &simfs.Fault{Err: syscall.ENOSPC}},
	{"short-write", simfs.Write | simfs.Reserve, &simfs.Fault{Err: syscall.ENOSPC, Short: true}},
	{"full-disk", simfs.Write | simfs.Reserve, nil},
}

// A trial is a process to which a mishap happens.
type trial struct {
	*process
	explorer *explorer
	mishap   mishap
	struck   bool
}

const trialActions = 25

// An outset is a disk as a process finds it, and how many actions that will take.
type outset struct {
	legacy
	profile *profile
	disk    *simfs.FS
	seed    uint64
	actions int
}

func freshOutset(profile *profile, seed uint64) outset {
	return outset{newLegacy(), profile, simfs.New(seed), seed, trialActions}
}

// outsetAfterCrash has a process do no more than recover what another has left.
func outsetAfterCrash(t *testing.T, profile *profile, seed uint64, powerLost bool) outset {
	p := newProcess(profile, mounted(t, simfs.New(seed)), newLegacy(), seed)
	defer p.stop()
	require.NoError(t, p.explain(p.live(trialActions)))
	require.NoError(t, p.explain(p.take(appendLocal, roll, appendIdempotent, appendPlain)))
	o := outset{p.legacy, profile, p.disk.Clone(), seed, 0}
	if powerLost {
		o.disk, o.promises = p.disk.Crash(seed+2), o.promises.afterPowerLoss()
	}
	return o
}

// begin returns a process on a mounted copy of the disk.
func (o outset) begin() (p *process, end func()) {
	disk := o.disk.Clone()
	unmount := disk.Mount()
	p = newProcess(o.profile, disk, o.legacy, o.seed)
	return p, func() {
		p.stop()
		unmount()
	}
}

func (o outset) undisturbedSteps(t *testing.T) simfs.Trace {
	p, end := o.begin()
	defer end()
	require.NoError(t, p.explain(p.live(o.actions)))
	return p.disk.Trace()
}

// failEachStep returns the number of trials.
func (o outset) failEachStep(t *testing.T) (trials int) {
	steps, random := o.undisturbedSteps(t), rand.New(rand.NewPCG(o.seed, 2))
	for _, m := range mishaps {
		for _, step := range steps {
			if (m.ops == 0 || step.Op&m.ops != 0) && random.IntN(share(50, 1)) == 0 {
				trials++
				require.NoError(t, o.runTrial(m, step.Number), "%s at step %v", m.name, step)
			}
		}
	}
	return trials
}

func TestAFailureAtAnyStepLosesNothingThatWasPromised(t *testing.T) {
	t.Logf("%d failed steps", eachRun(t, 1, func(t *testing.T, profile *profile, seed uint64) int {
		return freshOutset(profile, seed).failEachStep(t)
	}))
}

func TestAFailureAtAnyStepOfRecoveryLosesNothingThatWasPromised(t *testing.T) {
	t.Logf("%d failed steps", eachRun(t, 1, func(t *testing.T, profile *profile, seed uint64) int {
		return outsetAfterCrash(t, profile, seed, false).failEachStep(t) + outsetAfterCrash(t, profile, seed, true).failEachStep(t)
	}))
}

func (o outset) runTrial(m mishap, at int) error {
	p, end := o.begin()
	defer end()
	t := &trial{process: p, explorer: newExplorer(o.profile, o.seed+uint64(at)), mishap: m}
	t.explorer.followEvery = 0
	t.beforeStep = func(step simfs.Step) {
		if step.Number == at {
			t.struck = true
			m.strike(t.disk)
		}
	}
	if err := t.run(); t.explorer.err == nil {
		return t.explain(err)
	}
	return t.explorer.err
}

func (m mishap) strike(disk *simfs.FS) {
	if m.fault != nil {
		disk.Inject(*m.fault)
	} else {
		disk.SetCapacity(disk.Used())
	}
}

func (t *trial) mendDisk() {
	t.tell("the disk is mended")
	t.disk.Heal()
	t.disk.SetCapacity(simfs.Unlimited)
}

func (t *trial) crash() error {
	t.explorer.crash(t.process, "after "+t.mishap.name, map[crashState]bool{}, 1)
	return t.explorer.err
}

// run goes on until a call fails, or until the mishap has long gone unnoticed.
func (t *trial) run() error {
	err := t.open()
	for unnoticed := 0; err == nil && unnoticed < 5; {
		if err = t.act(); t.struck {
			unnoticed++
		}
	}
	if isBroken(err) {
		return err
	}
	t.tell("error: %v", err)
	if err := t.crash(); err != nil {
		return err
	}
	if err := t.cope(err); err != nil {
		return err
	}
	if err := t.take(appendPlain, (*process).act, (*process).act, syncLog, (*process).close); err != nil {
		return err
	}
	return t.crash()
}

// cope checks the log after a call's error, and leaves it open on a sound disk.
func (t *trial) cope(cause error) error {
	if t.log == nil {
		t.mendDisk()
		return cmp.Or(checkLeaks(t.disk), t.open())
	}
	if t.log.Stats().Err != nil {
		return t.copeWithFailedLog()
	}
	if step, failed := failedSync(t.disk); failed {
		return broken("the log takes writes after step %v", step)
	}
	if err := t.look(); err != nil {
		return err
	}
	if t.mishap.fault == nil {
		if err := t.freeSpace(); err != nil {
			return err
		}
	}
	t.mendDisk()
	// The model cannot tell where the log will put the markers that it still owes.
	if cause != nil && len(t.now().written.openLocal())+len(t.txns) > 0 && !t.now().replicated {
		return reopen(t.process)
	}
	return t.log.BecomeLeader(t.leaderEpoch) // a replica append that failed may have begun it
}

// freeSpace deletes records from a log on a full disk.
func (t *trial) freeSpace() error {
	offsets := t.log.Offsets()
	if err := t.deleteBefore(t.between(offsets.LogStart, offsets.HighWatermark)); err != nil {
		return fmt.Errorf("on a full disk: %w", err)
	}
	return nil
}

// copeWithFailedLog reopens the log without a power loss, so that recovery reads
// pages which a failed sync has kept from the disk.
func (t *trial) copeWithFailedLog() error {
	if t.mishap.fault == nil {
		return fmt.Errorf("a full disk has failed the log: %w", t.log.Stats().Err)
	}
	t.mendDisk()
	before, steps := t.log.Offsets(), t.disk.Steps()
	if _, _, err := check(t.log, t.promises); err != nil {
		return fmt.Errorf("reading a failed log: %w", err)
	}
	_, appendErr := t.log.Append(record.Record{Key: []byte("refused")})
	for _, err := range []error{appendErr, t.log.Sync(), t.log.Roll(), t.log.TruncateTo(0), t.log.DeleteBefore(0), t.close()} {
		if isBroken(err) || !errors.Is(err, log.ErrFailed) {
			return fmt.Errorf("a failed log at %+v answers a write with: %w", before, err)
		}
	}
	if t.disk.Steps() > steps {
		return errors.New("a failed log has changed its files")
	}
	return t.open()
}

// failedSync returns a failed sync of acknowledged data, which must be final.
func failedSync(disk *simfs.FS) (simfs.Step, bool) {
	for _, step := range disk.Trace() {
		promised := step.Path == stateFile || strings.HasPrefix(step.Path, logDir) && isSegment(step.Path)
		if step.Op == simfs.Sync && step.Err != nil && promised {
			return step, true
		}
	}
	return simfs.Step{}, false
}

func TestAFailedReadDuringRecoveryDiscardsNothing(t *testing.T) {
	eachRun(t, share(1, 3), func(t *testing.T, profile *profile, seed uint64) (trials int) {
		o, stride := outsetAfterCrash(t, profile, seed, false), share(4, 1)
		for at := 1 + int(seed)%stride; o.failRead(t, at); at += stride {
			trials++
		}
		require.Positive(t, trials)
		return trials
	})
}

// failRead reports whether recovery makes as many reads.
func (o outset) failRead(t *testing.T, at int) bool {
	p, end := o.begin()
	defer end()
	p.disk.InjectRead(simfs.Fault{At: at})
	if l, err := open(p.disk, log.Options{}); err == nil {
		_ = l.Close() // the fault may strike here
	} else {
		require.ErrorContains(t, err, syscall.EIO.Error())
		require.NotErrorIs(t, err, log.ErrCorrupt)
	}
	require.Empty(t, p.disk.Leaks())
	struck := p.disk.Reads() >= at
	p.disk.Heal()
	require.NoError(t, p.explain(p.take((*process).open, (*process).close)), "read %d", at)
	return struck
}
