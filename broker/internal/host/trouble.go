package host

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/stream"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// troubleInterval is how often a replica's errors are logged, in seconds, since it tries again and again.
const troubleInterval = 60

// A setback is a bit for an error that keeps a replica from doing its part, and that another
// replica may not have.
const (
	// diskRefuses is a disk that is full or failing.
	diskRefuses int32 = 1 << iota
	// cannotServe is damage in what a follower has to copy.
	cannotServe
)

// Trouble is told of an error that a log has returned to a client or a coordinator. It passes over
// those that say nothing about the log or its disk, and waits for no other node.
func (h *Host) Trouble(l *log.Log, err error) {
	if !errors.Is(err, log.ErrCorrupt) && !isOfTheDisk(err) {
		return
	}
	if s := h.slotOf(l); s != nil {
		h.noteTrouble(s, l, err)
	}
}

func (h *Host) streamTrouble(_ stream.Key, l *log.Log, err error) {
	s := h.slotOf(l)
	if s == nil {
		return
	}
	if errors.Is(err, log.ErrCorrupt) {
		s.setback.Or(cannotServe)
	}
	h.noteTrouble(s, l, err)
}

// slotOf returns nil for a log that takes no part.
func (h *Host) slotOf(l *log.Log) *slot {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.byLog[l]
}

func isOfTheDisk(err error) bool {
	_, isErrno := errors.AsType[syscall.Errno](err)
	return isErrno || errors.Is(err, log.ErrFailed)
}

func (h *Host) noteTrouble(s *slot, l *log.Log, err error) {
	if !errors.Is(err, log.ErrCorrupt) && errors.Is(err, fs.ErrNotExist) && isMissing(l) {
		err = fmt.Errorf("%w: %w", log.ErrCorrupt, err)
	}
	switch now := time.Now().Unix(); {
	case errors.Is(err, log.ErrClosed):
	case errors.Is(err, log.ErrCorrupt) && !errors.Is(err, log.ErrFailed):
		if s.damage.CompareAndSwap(nil, &damage{l, err}) {
			h.Logger.Error("a replica is damaged, and is copied again once another is in sync", "partition", s.id.String(), "error", err)
			h.stirred.raise()
		}
	default:
		h.Failed(err)
		if isOfTheDisk(err) {
			s.setback.Or(diskRefuses)
			h.tripped.Store(true)
		}
		if last := s.troubleAt.Load(); now-last > troubleInterval && s.troubleAt.CompareAndSwap(last, now) {
			h.Logger.Error("cannot replicate, and will keep trying", "partition", s.id.String(), "error", err)
		}
	}
}

func isMissing(l *log.Log) bool {
	_, err := vfs.For(l.Dir()).Stat(l.Dir())
	return errors.Is(err, fs.ErrNotExist)
}

// heedSetback has a replica rest if the others are better off without it. A leader thereby hands
// over, and a follower stops holding up commits. One that is out of sync troubles nobody, and so
// goes on trying without a word to the controller.
func (r *roles) heedSetback(s *slot, p *control.Partition) {
	setback := s.setback.Swap(0)
	if setback == 0 || !slices.Contains(p.InSync, r.Self) {
		return
	}
	// An eligible replica has all that is committed, but cannot get in sync past the damage.
	isInTheWay := setback&cannotServe != 0 && slices.ContainsFunc(p.Eligible, func(id int32) bool { return r.image.CanServe(p, id) })
	if isInTheWay || setback&diskRefuses != 0 && p.HasOtherInSync(r.Self) {
		s.restUntil = time.Now().Add(restTime)
	}
}
