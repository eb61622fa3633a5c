package crashtest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// A legacy is what one process leaves to the next, beside the disk.
type legacy struct {
	promises promises
	// created says that an Open has returned, so that there is a log to find.
	created bool
	// removing says that a removal has begun since, so that there may be none after all.
	removing bool

	leaderEpoch int32
	values      int   // how many have been written
	settled     int64 // compaction has acted on what lies below, so no truncation goes there
	story       []string
}

// A process drives a log from its opening on, and keeps track of its promises.
type process struct {
	legacy
	profile *profile
	disk    *simfs.FS
	random  *rand.Rand
	dir     string // of the log
	host    *host  // nil unless the log is one of a volume's

	log      *log.Log // nil while closed
	openedAt int      // the last step of its opening
	txns     []localTxn

	// beforeStep runs before each step of the disk, and interjection before the next only.
	beforeStep   func(simfs.Step)
	interjection func()
}

type localTxn struct {
	*log.Txn
	id int64
}

// A brokenPromise is an error that no fault of the disk excuses.
type brokenPromise struct{ error }

func broken(format string, args ...any) error { return brokenPromise{fmt.Errorf(format, args...)} }

func isBroken(err error) bool { return errors.As(err, new(brokenPromise)) }

func newLegacy() legacy { return legacy{promises: promises{emptyAt(0, false)}} }

// newProcess needs the disk to be mounted.
func newProcess(profile *profile, disk *simfs.FS, before legacy, seed uint64) *process {
	p := &process{legacy: before, profile: profile, disk: disk, dir: logDir, random: rand.New(rand.NewPCG(seed, 0))}
	p.story = slices.Clip(p.story)
	disk.BeforeStep(func(step simfs.Step) {
		if p.beforeStep != nil {
			p.beforeStep(step)
		}
		p.interject()
	})
	return p
}

func (p *process) interject() {
	if interjection := p.interjection; interjection != nil {
		p.interjection = nil
		interjection()
	}
}

func (p *process) tell(format string, args ...any) {
	if p.host != nil {
		p.host.tell(p.dir+": "+format, args...)
		return
	}
	p.story = append(p.story, fmt.Sprintf(format, args...))
}

// explain adds to an error all that led to it.
func (p *process) explain(err error) error { return explain(err, p.story, p.disk) }

func explain(err error, story []string, disk *simfs.FS) error {
	if err == nil {
		return nil
	}
	trace := disk.Trace()
	return fmt.Errorf("%w\nafter:\n  %s\nlast steps:\n%v", err, strings.Join(story, "\n  "), trace[max(len(trace)-25, 0):])
}

// now returns the promise between two calls.
func (p *process) now() promise { return p.promises[0] }

// attempt makes a call during which the log must keep one of some promises, and
// after which it must keep another. After an error the former stay in force.
func (p *process) attempt(during promises, call func() error, after promise) error {
	p.promises = during
	if err := call(); err != nil {
		return err
	}
	p.promises = promises{after}
	if err := p.log.Stats().Err; err != nil {
		return err
	}
	return p.look()
}

// look compares the open log with its promises, and narrows them to what it holds.
func (p *process) look() error {
	_, kept, err := check(p.log, p.promises)
	if err == nil {
		p.promises = promises{kept}
	}
	return err
}

func check(l *log.Log, ps promises) (*observation, promise, error) {
	o, err := observe(l)
	if err != nil {
		return nil, promise{}, brokenPromise{err}
	}
	kept, err := ps.keptBy(o)
	if err != nil {
		return nil, promise{}, brokenPromise{err}
	}
	if l.Options().ReadOnly { // a writer's index would write, and is left to lookUp
		err = kept.checkKeys(l)
	}
	return o, kept, err
}

// open leaves the mode to the directory, once there is one.
func (p *process) open() error {
	if p.created {
		return p.openAs(log.KeepMode)
	}
	return p.openAs(p.profile.options.Mode)
}

func (p *process) openAs(mode log.Mode) (err error) {
	p.tell("open in mode %d", mode)
	options, after := p.profile.options, p.promises
	if options.Mode = mode; mode != log.KeepMode {
		switched := p.now()
		switched.replicated, switched.highWatermark = mode == log.Replicated, exactly(switched.end)
		p.promises, after = append(slices.Clip(p.promises), switched), promises{switched}
	}
	if p.host != nil {
		p.log, err = p.host.openLog(p.profile.name, options)
	} else {
		p.log, err = open(p.disk, options)
	}
	if err != nil {
		return err
	}
	p.created, p.removing, p.promises, p.openedAt = true, false, after, p.disk.Steps()
	if err := p.look(); err != nil {
		return err
	}
	p.pinCursors()
	if p.leaderEpoch == 0 {
		return nil
	}
	return p.log.BecomeLeader(p.leaderEpoch)
}

func (p *process) close() error {
	p.tell("close")
	err := p.log.Close()
	p.log, p.txns = nil, nil
	if leak := p.checkLeaks(); leak != nil {
		return leak
	}
	if err == nil {
		p.promises = promises{p.now().synced()}
	}
	return err
}

// closeAfterError adds no promise, since the model cannot tell how much a failed call has done.
func (p *process) closeAfterError() error {
	before := p.promises
	defer func() { p.promises = before }()
	return p.close()
}

// stop frees what the process holds, and writes nothing.
func (p *process) stop() {
	p.disk.BeforeStep(nil)
	if p.log != nil {
		p.disk.DieAt(1)
		_ = p.log.Close() // the disk is dead
	}
}

// checkLeaks leaves out what the other logs of a volume hold.
func (p *process) checkLeaks() error {
	leaks := slices.DeleteFunc(p.disk.Leaks(), func(leak string) bool { return p.host != nil && !strings.Contains(leak, p.dir) })
	if len(leaks) > 0 {
		return broken("leaked: %v", leaks)
	}
	return nil
}

func checkLeaks(disk *simfs.FS) error {
	if leaks := disk.Leaks(); len(leaks) > 0 {
		return broken("leaked: %v", leaks)
	}
	return nil
}

// act takes one of the profile's actions.
func (p *process) act() error {
	return p.profile.actions[p.random.IntN(len(p.profile.actions))](p)
}

// take takes actions in order, until one fails.
func (p *process) take(actions ...action) error {
	for _, act := range actions {
		if err := act(p); err != nil {
			return err
		}
	}
	return nil
}

// live opens the log and takes a number of actions.
func (p *process) live(actions int) error {
	err := p.open()
	for ; err == nil && actions > 0; actions-- {
		err = p.act()
	}
	return err
}

// between returns an offset from lowest to highest. Gaps can be vast, so it is
// mostly in or beside a batch.
func (p *process) between(lowest, highest int64) int64 {
	batches := p.now().written.below(highest + 1).from(lowest)
	if len(batches) == 0 || p.random.IntN(5) == 0 {
		return lowest + p.random.Int64N(highest-lowest+1)
	}
	b := batches[max(p.random.IntN(len(batches)), p.random.IntN(len(batches)))]
	return min(max(b.first+p.random.Int64N(int64(b.count())+1), lowest), highest)
}
