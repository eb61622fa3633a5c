package keys

import (
	"errors"
	"math"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/pause"
)

// Grown has the index catch up in the background.
func (x *Index) Grown() {
	x.inBackground(&x.following, func() error {
		defer x.following.Store(false)
		pace := x.newPacer()
		for more := true; more; pace() {
			// A look-up that needs the rest takes its turn in between.
			err := x.enter(x.closing, x.extending)
			if err == nil {
				more, err = x.step(x.closing, math.MaxInt64)
				<-x.extending
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (x *Index) mergeInBackground() {
	x.inBackground(&x.mergeDue, func() error {
		if err := x.enter(x.closing, x.merging); err != nil {
			return err
		}
		defer func() { <-x.merging }()
		x.mergeDue.Store(false)
		err := x.chain.merge(x.view.Current().LogStart, x.newPacer())
		if err == nil && x.stale.Load() {
			err = x.rebuild(x.closing)
		}
		if damage, ok := errors.AsType[damagedRun](err); ok {
			return x.drop(x.closing, damage)
		}
		return err
	})
}

// inBackground runs work, unless the flag says that it is due already. The work clears that.
func (x *Index) inBackground(due *atomic.Bool, work func() error) {
	if due.Swap(true) {
		return
	}
	x.chain.dir.FS.Go(func() {
		if err := work(); err != nil && x.closing.Err() == nil {
			x.chain.events.Failed("index", err)
		}
	})
}

// newPacer returns a function for background work to call now and then. Where cores are few,
// that keeps it to an eighth of one for as long as the log is growing.
func (x *Index) newPacer() (pace func()) {
	const manyCores, slice, restsPerWork = 4, 2 * time.Millisecond, 7
	if runtime.GOMAXPROCS(0) >= manyCores {
		return unpaced
	}
	began, end := time.Now(), x.view.Current().LogEnd
	return func() {
		worked := time.Since(began)
		if worked < slice {
			return
		}
		if x.view.Current().LogEnd != end {
			_ = pause.For(x.closing, restsPerWork*min(worked, 4*slice)) // Close wants no rest
		}
		began, end = time.Now(), x.view.Current().LogEnd
	}
}

func unpaced() {}
