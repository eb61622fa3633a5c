package crashtest

import (
	"errors"
	"fmt"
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

func TestAFailureAtAnyStepLosesNothingThatWasPromised(t *testing.T) {
	for _, m := range mishaps {
		t.Run(m.name, func(t *testing.T) {
			trials := eachRun(t, share(1, 3), func(t *testing.T, profile *profile, seed uint64) (trials int) {
				stride := share(41, 1)
				for _, step := range undisturbedSteps(t, profile, seed) {
					if m.ops != 0 && step.Op&m.ops == 0 || (step.Number+int(seed))%stride != 0 {
						continue
					}
					trials++
					require.NoError(t, runTrial(profile, seed, m, step.Number), "%s at step %v", m.name, step)
				}
				return trials
			})
			t.Logf("%d failed steps", trials)
		})
	}
}

func undisturbedSteps(t *testing.T, profile *profile, seed uint64) simfs.Trace {
	disk := simfs.New(seed)
	defer disk.Mount()()
	p := newProcess(profile, disk, newLegacy(), seed)
	defer p.stop()
	require.NoError(t, p.explain(p.live(trialActions)))
	return disk.Trace()
}

func runTrial(profile *profile, seed uint64, m mishap, at int) error {
	disk := simfs.New(seed)
	defer disk.Mount()()
	t := &trial{process: newProcess(profile, disk, newLegacy(), seed), explorer: newExplorer(profile, seed+uint64(at)), mishap: m}
	defer t.stop()
	t.explorer.followEvery = 0
	t.beforeStep = func(step simfs.Step) {
		if step.Number == at {
			t.strike()
		}
	}
	if err := t.run(); t.explorer.err == nil {
		return t.explain(err)
	}
	return t.explorer.err
}

func (t *trial) strike() {
	if t.struck = true; t.mishap.fault != nil {
		t.disk.Inject(*t.mishap.fault)
	} else {
		t.disk.SetCapacity(t.disk.Used())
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
	for _, act := range []action{appendPlain, (*process).act, (*process).act, syncLog, (*process).close} {
		if err := act(t.process); err != nil {
			return err
		}
	}
	return t.crash()
}

// cope checks the log after a call's error, and leaves it open on a sound disk.
func (t *trial) cope(cause error) error {
	if t.log == nil {
		t.mendDisk()
		return inOrder(func() error { return checkLeaks(t.disk) }, t.open)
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

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func TestAFailedReadDuringRecoveryDiscardsNothing(t *testing.T) {
	eachRun(t, share(1, 3), func(t *testing.T, profile *profile, seed uint64) int {
		first := newProcess(profile, mounted(t, simfs.New(seed)), newLegacy(), seed)
		defer first.stop()
		require.NoError(t, first.live(trialActions))
		for at := 1 + int(seed)%share(4, 1); ; at += share(4, 1) {
			disk := mounted(t, first.disk.Clone())
			disk.InjectRead(simfs.Fault{At: at})
			if l, err := open(disk, profile.options); err == nil {
				_ = l.Close() // the fault may strike here
			} else {
				require.ErrorContains(t, err, syscall.EIO.Error())
				require.NotErrorIs(t, err, log.ErrCorrupt)
			}
			require.Empty(t, disk.Leaks())
			if disk.Reads() < at {
				return 0
			}
			disk.Heal()
			next := newProcess(profile, disk, first.legacy, seed)
			require.NoError(t, next.explain(inOrder(next.open, next.close)), "read %d", at)
		}
	})
}
