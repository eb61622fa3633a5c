package follow

import (
	"context"
	"time"

	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
)

const (
	// pollInterval is how often a follower looks for news while someone waits, if the
	// writer does not wake it.
	pollInterval = 25 * time.Millisecond
	// firstWait follows news, since a writer that knows of no listener wakes none twice in
	// a millisecond.
	firstWait = 2 * time.Millisecond
)

// Poll keeps refreshing for as long as anyone watches the view.
func (f *Follower) Poll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.watching && !f.closed && f.view.Watched() {
		f.watching = true
		f.watcher.Go(f.watch)
	}
}

func (f *Follower) watch() {
	listener := state.NewListener(f.dir.Dir)
	defer listener.Close()
	for wait, woken := firstWait, false; f.keepsWatching(); {
		seen, before := listener.Look(), f.view.Current().Offsets
		caughtUp := woken && f.readAnnounced(seen)
		if !caughtUp && f.Refresh(context.Background()) != nil {
			f.refreshedAt.Store(new(time.Time))
			f.view.Install(view.Change{}) // the watchers meet the error themselves
		}
		if f.view.Current().Offsets != before {
			wait = firstWait
		}
		if woken = listener.Wait(seen, wait, f.closing); !woken {
			wait = pollInterval
		}
	}
}

// readAnnounced is Refresh for appends to the segment that it is in, without a look at the
// superblock. Batches below an announced end have been acknowledged, and a file that is open
// here is never cut, so they are right whatever else has happened. A later Refresh sees to that.
func (f *Follower) readAnnounced(a state.Announcement) (reached bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	log := &f.log
	if f.closed || !log.Live || log.Mode != state.Standalone || log.Tail == nil || a.End <= log.End {
		return false
	}
	e, before := extension{ctx: context.Background(), dir: f.dir, log: log, now: log.Status}, log.End
	e.now.Announcement = a
	err := e.readTail()
	if log.End != before {
		log.Announcement = a
		f.view.Install(view.Change{Stored: &log.Superblock, Tail: log.ShownTail(f.dir.HighWatermark(&log.Status))})
	}
	return err == nil && log.End == a.End
}

func (f *Follower) keepsWatching() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watching = !f.closed && f.view.Watched()
	return f.watching
}
