// Package journal owns a volume's journal: a second, temporary copy of what its logs
// append, so that one sync makes the appends of any number of logs durable.
//
// It has two files. Frames go to one until that is full, and then to the other, while
// a checkpoint has the first one's logs sync their segments, after which it is reused.
// Writing never waits for a checkpoint: with both files full, a log syncs by itself.
package journal

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/commit"
	"github.com/strake/strake/log/internal/latency"
	"github.com/strake/strake/log/internal/state"
)

var (
	// ErrNoRoom means that entries were not written, and never will take effect.
	ErrNoRoom = errors.New("the journal has no room")
	// ErrFull is an ErrNoRoom that other writers have caused, and that a checkpoint mends.
	ErrFull = fmt.Errorf("%w until a checkpoint has ended", ErrNoRoom)
	// ErrTooLarge is an ErrNoRoom that no checkpoint would mend.
	ErrTooLarge = fmt.Errorf("%w for so large an entry", ErrNoRoom)

	errClosed = errors.New("the journal is closed")
)

// An Owner is a log that writes to the journal.
type Owner interface {
	// Checkpoint makes all that the log has had the journal write durable in its
	// segments, or else calls [Member.Abandon].
	Checkpoint() error
}

// A Journal is safe for concurrent use. Its locks are taken in the order given.
type Journal struct {
	dir    vfs.Dir
	volume int64
	config Config
	// mayHaveOthers says that opening could not look everywhere for members.
	mayHaveOthers bool
	lock          *state.VolumeLock
	queue         *commit.Queue[*Request]
	// lingering pushes the queue.
	lingering *time.Timer
	// stopped holds the reason why the journal takes no more entries.
	stopped atomic.Pointer[error]
	// checkpointDue and ageDue say that such background work is waiting to run.
	checkpointDue, ageDue atomic.Bool
	counters

	// checkpointing is held during a checkpoint, which owns the files that are full.
	checkpointing sync.Mutex
	backlog       backlog

	mu         sync.Mutex // guards all below, and is held over a frame's write and sync
	files      [2]file
	active     int
	sequence   int64 // of the last frame
	buffer     []byte
	running    bool // see showRunning
	writesFail bool // which has been reported
}

// Config is the part of log.VolumeOptions that a journal goes by.
type Config struct {
	// Bytes bounds the two files together. Zero means a default that suits the disk.
	Bytes int64
	// Salvage goes on in spite of damage.
	Salvage bool
	// Borrowed says that the journal is opened for the sake of one log, so that
	// Recovered.Members is not wanted.
	Borrowed bool
	// Failed, unless nil, is told of a checkpoint or a write that has failed with no caller to hear.
	Failed func(error)
}

type counters struct {
	syncs                                          latency.Histogram
	entries, written, bypasses, checkpoints, taken atomic.Int64
	pending                                        atomic.Int64
}

// Stats is the part of log.VolumeStats that a journal keeps.
type Stats struct {
	Syncs                                                       latency.Latency
	Entries, Written, Bypasses, Checkpoints, FileBytes, Pending int64
}

// Stats waits for no sync.
func (j *Journal) Stats() Stats {
	return Stats{j.syncs.Read(), j.entries.Load(), j.written.Load(), j.bypasses.Load(), j.checkpoints.Load(), j.taken.Load(), j.pending.Load()}
}

// Volume returns the id by which a log's superblock names this journal.
func (j *Journal) Volume() int64 { return j.volume }

// Err returns why the journal takes no more entries, or nil.
func (j *Journal) Err() error {
	if err := j.stopped.Load(); err != nil {
		return *err
	}
	return nil
}

// fail is for a failed sync, after which only recovery can tell what the files hold.
func (j *Journal) fail(cause error) error {
	j.stopped.CompareAndSwap(nil, new(fmt.Errorf("the volume's journal has failed: %w", cause)))
	return j.Err()
}

// A Request is entries that become durable together. It may be reused once written.
type Request struct {
	Entries []journalfile.Entry
	// Members are the logs that need the entries until their next checkpoint.
	Members []*Member
	// SyncTime is how long the sync took that made them durable.
	SyncTime time.Duration
	// Frame is the number of the frame that has them.
	Frame int64

	submitter Submitter // nil if the caller waits
	err       error
}

// Write returns once the request is durable, sharing a sync with the others that wait.
// After any error but [ErrNoRoom], recovery may find the request or not.
func (j *Journal) Write(r *Request) error {
	r.submitter = nil
	j.queue.Do(r)
	return r.err
}

// A Submitter is told the outcome of its request, by a goroutine that it must not hold up.
type Submitter interface{ Written(err error) }

// linger is how long a submitted request waits for company, if nobody waits for it.
const linger = 200 * time.Microsecond

// Submit is Write without waiting. The sync begins at the next Write or Push, or else soon.
func (j *Journal) Submit(r *Request, s Submitter) {
	r.submitter = s
	if j.queue.Deposit(r) {
		j.lingering.Reset(linger)
	}
}

// Push writes what has been submitted, unless that is under way.
func (j *Journal) Push() {
	j.lingering.Stop() // Its goroutine would only wake threads.
	j.queue.Push()
}

func (j *Journal) commit(group []*Request) {
	j.writeGroup(group)
	for _, r := range group {
		if s := r.submitter; s != nil {
			r.submitter = nil
			s.Written(r.err)
		}
	}
}

func (j *Journal) writeGroup(group []*Request) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(group) > 0 {
		settled, err := j.writeFrame(group)
		for _, r := range group[:settled] {
			r.err = err
		}
		group = group[settled:]
	}
}

// writeFrame writes as many requests as fit the active file, and returns how many have
// their outcome. That is none if it has had to give the file up. It needs the lock.
func (j *Journal) writeFrame(group []*Request) (settled int, err error) {
	if err := j.Err(); err != nil {
		return len(group), err
	}
	if j.files[j.active].full && !j.files[1-j.active].full {
		j.active = 1 - j.active
	}
	f := &j.files[j.active]
	if f.full {
		return len(group), ErrFull
	}
	fit := j.encode(group, f)
	if fit > 0 {
		err = f.write(j.buffer, j.fileLimit())
	}
	switch {
	case fit > 0 && err == nil:
		j.writesFail = false
		return fit, j.syncFrame(f, group[:fit])
	case !f.isEmpty() && (fit == 0 || vfs.IsFull(err)):
		f.full = true
		j.checkpointInBackground()
		return 0, nil
	case fit == 0:
		return 1, ErrTooLarge
	case !vfs.IsFull(err) && !j.writesFail:
		j.writesFail = true
		j.dir.FS.Go(func() { j.report(err) })
	}
	return fit, fmt.Errorf("%w: %w", ErrNoRoom, err)
}

func (j *Journal) fileLimit() int64 { return j.config.Bytes / int64(len(j.files)) }

// encode makes the buffer a frame of the first requests, and returns how many fit f.
func (j *Journal) encode(group []*Request, f *file) (fit int) {
	const largeFrame = 4 << 20 // which bounds the buffer
	frame := journalfile.BeginFrame(j.buffer, f.salt, j.sequence+1)
	for ; fit < len(group) && len(frame) < largeFrame; fit++ {
		before := len(frame)
		for i := range group[fit].Entries {
			frame = group[fit].Entries[i].Append(frame)
		}
		if f.end+journalfile.FrameSize(frame) > j.fileLimit() {
			frame = frame[:before]
			break
		}
	}
	j.buffer = journalfile.EndFrame(frame)
	return fit
}

// syncFrame completes the frame in the buffer, which has been written to f.
func (j *Journal) syncFrame(f *file, group []*Request) error {
	started := time.Now()
	if err := f.Sync(); err != nil {
		return j.fail(err)
	}
	took := time.Since(started)
	j.syncs.Observe(took)
	size, entries := int64(len(j.buffer)), 0
	j.sequence++
	f.end += size
	f.last = j.sequence
	for _, r := range group {
		r.SyncTime, r.Frame = took, j.sequence
		entries += len(r.Entries)
		for _, m := range r.Members {
			f.enlist(m, j.active)
		}
	}
	j.entries.Add(int64(entries))
	j.written.Add(size)
	j.pending.Add(size)
	j.buffer = journalfile.Mark{Volume: j.volume, Sequence: j.sequence, File: int64(j.active), End: f.end}.Append(j.buffer[:0])
	j.lock.Note(j.buffer)
	j.checkpointByAge()
	return nil
}

// A Member is one incarnation of a log. It is safe for concurrent use.
type Member struct {
	Journal *Journal
	// ID is the incarnation.
	ID    int64
	owner Owner
	// in says which files have entries that the log needs. It changes under the
	// journal's lock.
	in        [2]atomic.Bool
	abandoned sync.Once
}

// Join returns the member through which owner writes.
func (j *Journal) Join(id int64, owner Owner) *Member {
	return &Member{Journal: j, ID: id, owner: owner}
}

func (m *Member) hasEntries() bool { return m.in[0].Load() || m.in[1].Load() }

// Bypass counts an append that has synced its own segment instead.
func (m *Member) Bypass() { m.Journal.bypasses.Add(1) }

// Leave says that the log's segments have all that its entries do, and that it writes no
// more. If there is no room to record that, a crash only leaves the entries to be set aside.
// It reports false if the journal has failed, and the next replay will look for the log.
func (m *Member) Leave() bool {
	if !m.hasEntries() {
		return true
	}
	err := m.Journal.Write(leaving(m.ID))
	return err == nil || errors.Is(err, ErrNoRoom)
}

func leaving(id int64) *Request {
	return &Request{Entries: []journalfile.Entry{{Kind: journalfile.Leave, Log: id}}}
}

// Abandon says that the log has stopped short of that, and writes no more. Its entries
// are kept for whoever opens it next.
func (m *Member) Abandon() {
	m.abandoned.Do(func() {
		if m.hasEntries() {
			m.Journal.backlog.expect(m.ID)
		}
	})
}
