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
	for wait := firstWait; f.keepsWatching(); {
		seen, before := listener.Look(), f.view.Current().Offsets
		if f.Refresh(context.Background()) != nil {
			f.refreshedAt.Store(new(time.Time))
			f.view.Install(view.Change{}) // the watchers meet the error themselves
		}
		if f.view.Current().Offsets != before {
			wait = firstWait
		}
		if !listener.Wait(seen, wait, f.closing) {
			wait = pollInterval
		}
	}
}

func (f *Follower) keepsWatching() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watching = !f.closed && f.view.Watched()
	return f.watching
}
