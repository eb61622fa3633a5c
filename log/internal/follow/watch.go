package follow

import (
	"context"
	"runtime"
	"time"

	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
)

const (
	// pollInterval is how often a follower looks for news while someone waits, since the
	// writer may not wake it. It looks less often while it listens to one that does.
	pollInterval, listeningInterval = 25 * time.Millisecond, 250 * time.Millisecond
	// firstWait follows news, since a writer that knows of no listener wakes none twice in
	// a millisecond. After longestWait a listener sees whether it is still wanted.
	firstWait, longestWait = 2 * time.Millisecond, time.Second
)

// listeners has a value for each follower that listens. That takes a thread, so the others
// only poll.
var listeners = make(chan struct{}, 32)

// Poll keeps refreshing for as long as anyone watches the view.
func (f *Follower) Poll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer != nil || !f.view.Watched() {
		return
	}
	f.startListeningLocked()
	interval := pollInterval
	if log := &f.log; f.listener != nil && log.Live && log.Announcement.Era != 0 && log.Mode == state.Standalone {
		interval = listeningInterval
	}
	f.timer = time.AfterFunc(interval, func() {
		f.refreshForWatchers()
		f.mu.Lock()
		f.timer = nil
		f.mu.Unlock()
		f.Poll()
	})
}

func (f *Follower) refreshForWatchers() {
	if f.Refresh(context.Background()) != nil {
		f.refreshedAt.Store(new(time.Time))
		f.view.Install(view.Change{}) // the watchers meet the error themselves
	}
}

func (f *Follower) startListeningLocked() {
	if f.listener != nil || !f.log.Live {
		return
	}
	select {
	case listeners <- struct{}{}:
	default:
		return
	}
	listener := state.NewListener(f.dir.Dir)
	if listener == nil {
		<-listeners
		return
	}
	f.listener = listener
	go func() {
		f.listen(listener)
		f.mu.Lock()
		f.listener = nil
		f.mu.Unlock()
		<-listeners
		listener.Close()
	}()
}

// listen also ends if another file has taken the place of the one that it listens to. The
// next poll starts afresh.
func (f *Follower) listen(listener *state.Listener) {
	for wait, heard := firstWait, listener.Look(); f.view.Watched(); {
		woken := listener.Wait(heard, wait)
		announced := listener.Look()
		switch {
		case woken || announced != heard:
			if !f.readAnnounced(announced) {
				f.refreshForWatchers()
			}
			// A watcher that has been woken would otherwise wait for another thread to wake.
			runtime.Gosched()
			wait, heard = firstWait, announced
		case wait == firstWait:
			wait = longestWait
		case !listener.IsCurrent():
			return
		}
	}
}

// readAnnounced is Refresh for appends to the segment that it is in, without a look at the
// superblock. The era shows that the writer, its mode and its history are those of the last
// Refresh, and a later one sees to all else.
func (f *Follower) readAnnounced(a state.Announcement) (reached bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	log := &f.log
	if f.closed || a.Era == 0 || a.Era != log.Announcement.Era || log.Mode != state.Standalone || log.Tail == nil || a.End <= log.End {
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
