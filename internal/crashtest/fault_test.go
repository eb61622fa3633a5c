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
	name   string
	ops    simfs.Op // the kinds of step that it can strike, or zero for all
	strike func(*simfs.FS)
	// fills says that the disk is full from then on.
	fills bool
}

func (m mishap) strikeAt(disk *simfs.FS, number int) {
	disk.BeforeStep(func(step simfs.Step) {
		if step.Number == number {
			m.strike(disk)
		}
	})
}

func inject(fault simfs.Fault) func(*simfs.FS) { return func(disk *simfs.FS) { disk.Inject(fault) } }

func runOut(shortage simfs.Shortage) func(*simfs.FS) {
	return func(disk *simfs.FS) { disk.InjectShortage(shortage) }
}

func fillDisk(disk *simfs.FS) { disk.SetCapacity(disk.Used()) }

func fillCopyingDisk(disk *simfs.FS) {
	disk.CopyOnWrite()
	fillDisk(disk)
}

var mishaps = []mishap{
	{name: "EIO", strike: inject(simfs.Fault{})},
	{name: "lasting-EIO", strike: inject(simfs.Fault{Onward: true})},
	{name: "ENOSPC", ops: ^simfs.Remove, strike: inject(simfs.Fault{Err: syscall.ENOSPC})},
	{name: "short-write", ops: simfs.Write | simfs.Reserve, strike: inject(simfs.Fault{Err: syscall.ENOSPC, Short: true})},
	{name: "full-disk", ops: simfs.Write | simfs.Reserve, strike: fillDisk, fills: true},
	{name: "full-copying-disk", ops: simfs.Write | simfs.Reserve, strike: fillCopyingDisk, fills: true},
	{name: "no-memory", ops: ^syncs, strike: inject(simfs.Fault{Err: syscall.ENOMEM, Only: ^syncs, Onward: true})},
	{name: "no-descriptors", strike: runOut(simfs.Shortage{Of: simfs.Descriptor, Onward: true})},
	{name: "no-mappings", strike: runOut(simfs.Shortage{Of: simfs.Mapping, Onward: true})},
}

const syncs = simfs.Sync | simfs.SyncDir

// isShortage reports whether a read may fail with err.
func isShortage(err error) bool {
	return strings.Contains(err.Error(), syscall.EMFILE.Error()) || strings.Contains(err.Error(), syscall.ENOMEM.Error())
}

// A trial is a process to which a mishap happens.
type trial struct {
	*process
	explorer *explorer
	mishap   mishap
	struck   bool
	patience int // how many actions it takes once it has been struck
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

func (o outset) undisturbed(t *testing.T) (steps simfs.Trace, acquisitions int) {
	p, end := o.begin()
	defer end()
	require.NoError(t, p.explain(p.live(o.actions)))
	return p.disk.Trace(), p.disk.Acquisitions()
}

func (o outset) undisturbedSteps(t *testing.T) simfs.Trace {
	steps, _ := o.undisturbed(t)
	return steps
}

// failEachStep returns the number of trials.
func (o outset) failEachStep(t *testing.T) (trials int) {
	steps, acquisitions := o.undisturbed(t)
	random := rand.New(rand.NewPCG(o.seed, 2))
	for _, m := range mishaps {
		for _, step := range steps {
			if (m.ops == 0 || step.Op&m.ops != 0) && random.IntN(share(70, 1)) == 0 {
				trials++
				require.NoError(t, o.runTrial(m, step.Number), "%s at step %v", m.name, step)
			}
		}
	}
	// A moment's shortage may strike any one of several calls between two steps.
	for at := range acquisitions {
		for _, of := range []simfs.Resource{simfs.Descriptor, simfs.Mapping} {
			if random.IntN(share(100, 1)) == 0 && (of == simfs.Descriptor || at%4 == 0) {
				trials++
				m := mishap{name: "shortage", strike: runOut(simfs.Shortage{Of: of, At: at + 1})}
				require.NoError(t, o.runTrial(m, 0), "%v at acquisition %d", syscall.Errno(of), at+1)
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

// runTrial has a mishap strike at a step, or with 0 from the outset.
func (o outset) runTrial(m mishap, at int) error {
	p, end := o.begin()
	defer end()
	t := &trial{process: p, explorer: newExplorer(o.profile, o.seed+uint64(at)), mishap: m, patience: 5}
	t.explorer.followEvery = 0
	if at == 0 {
		m.strike(t.disk)
		t.struck, t.patience = true, o.actions
	}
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
	for unnoticed := 0; err == nil && unnoticed < t.patience; {
		if err = t.owedMarkers(); err == nil {
			err = t.act()
		}
		if t.struck {
			unnoticed++
		}
	}
	if isBroken(err) && !isShortage(err) {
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

// owedMarkers returns why an Open could not abort its orphans, whose markers will
// take offsets that the model does not expect.
func (t *trial) owedMarkers() error {
	for _, warning := range t.log.Recovery().Warnings {
		if strings.Contains(warning.Error(), "cannot yet abort") {
			return warning
		}
	}
	return nil
}

// cope checks the log after a call's error, and leaves it open on a sound disk.
func (t *trial) cope(cause error) error {
	if t.log == nil && t.mishap.fills && t.created {
		if err := cmp.Or(checkLeaks(t.disk), t.open()); err != nil {
			return fmt.Errorf("opening on a full disk: %w", err)
		}
	}
	if t.log == nil {
		t.mendDisk()
		return cmp.Or(checkLeaks(t.disk), t.open())
	}
	if t.log.Stats().Err != nil {
		return t.copeWithFailedLog()
	}
	if step, failed := failedSync(t.disk, isPromised); failed {
		return broken("the log takes writes after step %v", step)
	}
	// The end of a truncation or of a gap is not durable yet, so no promise narrows.
	_, kept, err := check(t.log, t.promises)
	if err != nil && !isShortage(err) {
		return err
	}
	if t.mishap.fills {
		t.promises = promises{kept}
		if err := t.freeSpace(); err != nil {
			return err
		}
	}
	t.mendDisk()
	if err := t.catchUp(); err != nil {
		return fmt.Errorf("the first call after the mishap: %w", err)
	}
	// The model cannot tell which of its transactions a failed truncation has ended.
	if cause != nil && len(t.now().written.openLocal())+len(t.txns) > 0 && !t.now().replicated {
		return reopen(t.process)
	}
	return nil
}

// catchUp has the log finish what a failed call has left, by itself or at the next call.
func (t *trial) catchUp() error {
	if t.random.IntN(3) == 0 {
		t.tell("the timers fire")
		t.disk.RunTimers()
	}
	if err := t.log.BecomeLeader(t.leaderEpoch); err != nil { // a replica append that failed may have begun it
		return err
	}
	return t.look()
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
	if _, failed := failedSync(t.disk, func(simfs.Step) bool { return true }); !failed {
		return fmt.Errorf("the log has failed, though no sync has: %w", t.log.Stats().Err)
	}
	t.mendDisk()
	before, steps := t.log.Offsets(), t.disk.Steps()
	if _, _, err := check(t.log, t.promises); err != nil {
		return fmt.Errorf("reading a failed log: %w", err)
	}
	_, appendErr := t.log.Append(record.Record{Key: []byte("refused")})
	_, cursorErr := t.log.Cursor("refused")
	for _, err := range []error{appendErr, cursorErr, t.log.Sync(), t.log.Roll(), t.log.TruncateTo(0), t.log.DeleteBefore(0), t.close()} {
		if isBroken(err) || !errors.Is(err, log.ErrFailed) {
			return fmt.Errorf("a failed log at %+v answers a write with: %w", before, err)
		}
	}
	if t.disk.Steps() > steps {
		return errors.New("a failed log has changed its files")
	}
	return t.open()
}

// isPromised reports whether a step syncs acknowledged data, so that its failure must be final.
func isPromised(step simfs.Step) bool {
	return step.Op == simfs.Sync && (step.Path == stateFile || step.Path == cursorsFile || strings.HasPrefix(step.Path, logDir) && isSegment(step.Path))
}

func failedSync(disk *simfs.FS, counts func(simfs.Step) bool) (simfs.Step, bool) {
	for _, step := range disk.Trace() {
		if step.Op&syncs != 0 && step.Err != nil && counts(step) {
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
