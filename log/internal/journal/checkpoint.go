package journal

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/strake/strake/internal/journalfile"
)

const (
	// checkpointAge is how long an entry waits for a checkpoint at most, so that the
	// segments of a quiet volume are soon whole without the journal.
	checkpointAge = 30 * time.Second
	retryInterval = time.Second
)

// Checkpoint empties the journal of all that has been written so far. The caller must
// keep no log from its own checkpoint.
func (j *Journal) Checkpoint() error {
	j.mu.Lock()
	if f := &j.files[j.active]; !f.isEmpty() {
		f.full = true
	}
	j.mu.Unlock()
	err := j.emptyFullFiles()
	if err != nil {
		j.retryLater()
	}
	return err
}

// emptyFullFiles takes the older first, since emptying a file voids all earlier frames.
func (j *Journal) emptyFullFiles() error {
	j.checkpointing.Lock()
	defer j.checkpointing.Unlock()
	for range j.files {
		index, found := j.oldestFull()
		if err := j.Err(); err != nil || !found {
			return err
		}
		if err := j.empty(index); err != nil {
			return err
		}
	}
	return nil
}

// showRunning tells readers in other processes that they can do without the journal,
// as they can once a file has been emptied, since that voids all that recovery found.
func (j *Journal) showRunning() {
	if !j.running {
		j.running = j.files[0].Lock(true) == nil // or else they read it
	}
}

func (j *Journal) oldestFull() (index int, found bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if other := 1 - j.active; j.files[other].full {
		return other, true
	}
	return j.active, j.files[j.active].full
}

// empty syncs the logs one by one, so that a frame's sync never queues behind many.
func (j *Journal) empty(index int) (err error) {
	f := &j.files[index]
	for _, m := range f.members {
		err = cmp.Or(err, m.owner.Checkpoint())
	}
	if err != nil {
		return err
	}
	if err := j.backlog.setAside(j.volume); err != nil {
		return err
	}
	salt, err := j.reuse(f, false)
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, m := range f.members {
		m.in[index].Store(false)
	}
	j.pending.Add(journalfile.HeaderSize - f.end)
	j.checkpoints.Add(1)
	j.showRunning()
	f.salt, f.end, f.full, f.members = salt, journalfile.HeaderSize, false, nil
	return nil
}

// reuse voids a file's frames, and returns the salt for its next ones.
func (j *Journal) reuse(f *file, closed bool) (salt uint64, err error) {
	header := journalfile.Header{Volume: j.volume, Salt: rand.Uint64(), Checkpointed: f.last, Closed: closed}
	touched, err := f.replaceHeader(header)
	if touched { // even if that has been undone, since the disk could get it all the same
		if err := f.Sync(); err != nil {
			return 0, j.fail(err)
		}
	}
	if err != nil {
		return 0, err
	}
	_ = f.shrink(j.fileLimit()) // an earlier run may have had a higher limit, and the next tries again
	return header.Salt, nil
}

func (j *Journal) checkpointInBackground() {
	if !j.checkpointDue.Swap(true) {
		j.dir.FS.Go(j.runDueCheckpoint)
	}
}

func (j *Journal) retryLater() {
	if j.Err() == nil && !j.checkpointDue.Swap(true) {
		j.dir.FS.After(retryInterval, j.runDueCheckpoint)
	}
}

func (j *Journal) runDueCheckpoint() {
	j.checkpointDue.Store(false)
	if err := j.emptyFullFiles(); err != nil {
		j.report(err)
		j.retryLater()
	}
}

// checkpointByAge sets the timer, unless it is running.
func (j *Journal) checkpointByAge() {
	if j.ageDue.Load() || j.ageDue.Swap(true) {
		return
	}
	j.dir.FS.After(checkpointAge, func() {
		j.ageDue.Store(false)
		err := j.emptyFullFiles() // first, so that the frames have a file to go on in
		if err == nil {
			err = j.Checkpoint()
		} else if j.Err() == nil {
			j.checkpointByAge()
		}
		j.report(err)
	})
}

func (j *Journal) report(err error) {
	if err != nil && !errors.Is(err, errClosed) && j.config.Failed != nil {
		j.config.Failed(err)
	}
}
