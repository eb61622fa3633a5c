package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// ErrLocked means that another writer has the directory.
var ErrLocked = errors.New("log is locked")

// page is the contents of the lock file, through which a live writer tells
// readers in other processes how far they may read. It means nothing once the
// lock is released, so stores are never synced, and have the machine's byte order.
type page struct {
	version    atomic.Int64 // 0 until the writer has recovered the log
	end        atomic.Int64
	appendedAt atomic.Int64
	journaled  atomic.Int64 // means nothing unless the log is in a volume
	era        atomic.Int64
}

const (
	pageVersion = 1
	pageSize    = int64(unsafe.Sizeof(page{}))
	// plainPageSize is all that a writer has which knows no volumes.
	plainPageSize = int64(unsafe.Offsetof(page{}.journaled))
)

func pageIn(mapping vfs.Mapping) *page { return (*page)(unsafe.Pointer(&mapping.Bytes()[0])) }

func (p *page) read() Announcement {
	return Announcement{End: p.end.Load(), AppendedAt: p.appendedAt.Load(), Journaled: p.journaled.Load(), Era: p.era.Load()}
}

// A Lock makes its holder the only writer of a partition directory. It serves one
// goroutine, but for InKafkaDir.
type Lock struct {
	file       vfs.File
	broker     vfs.File // the lock of the Kafka data directory around it, if any
	inKafkaDir bool
	mapping    vfs.Mapping
	page       *page
	lastAppend int64
	bell       vfs.Bell // the mapping, if it is one
	wakesLeft  int
}

// Acquire locks a directory against other writers, and against Kafka. It creates
// the directory if need be, but not beside a running broker, which would take it
// for a partition at its next start.
func Acquire(dir vfs.Dir) (_ *Lock, err error) {
	l := new(Lock)
	defer func() {
		if err != nil {
			_ = l.Release() // the first error is the one to report
		}
	}()
	if err := checkpoint.CheckNewDir(dir, true); err != nil {
		return nil, err
	}
	if l.broker, err = lockAgainstKafka(checkpoint.Locate(dir).Parent()); err != nil {
		return nil, err
	}
	l.inKafkaDir = l.broker != nil
	if err := dir.Make(); err != nil {
		return nil, err
	}
	if l.file, err = lockFile(dir, layout.LockFile, true, "another writer has"); err != nil {
		return nil, err
	}
	l.lastAppend = readLastAppend(l.file)
	if err := clearPage(l.file); err != nil {
		return nil, err
	}
	if err := l.mapPage(); err != nil {
		return nil, err
	}
	return l, nil
}

// lockAgainstKafka returns nil unless dir is Kafka's data directory.
func lockAgainstKafka(dir vfs.Dir) (vfs.File, error) {
	if isKafkas, err := checkpoint.IsDataDir(dir); !isKafkas {
		return nil, err
	}
	return lockFile(dir, layout.BrokerLockFile, false, "a Kafka broker is running in")
}

func (l *Lock) mapPage() (err error) {
	if l.mapping, err = l.file.Map(pageSize, true); err == nil {
		l.page = pageIn(l.mapping)
		l.bell, _ = l.mapping.(vfs.Bell)
	}
	return err
}

// Retake locks the directory again after Release, for a log whose volume has guarded it
// meanwhile. The caller announces its end at once.
func (l *Lock) Retake(dir vfs.Dir) (err error) {
	// A writer that knows no volumes holds the lock until it has read the superblock.
	const attempts, interval = 200, 5 * time.Millisecond
	for range attempts {
		if l.file, err = lockFile(dir, layout.LockFile, true, "another writer has"); !errors.Is(err, ErrLocked) {
			break
		}
		time.Sleep(interval)
	}
	var info vfs.Info
	if err == nil {
		info, err = l.file.Stat()
	}
	if err == nil && info.Size < pageSize { // someone has removed it
		err = clearPage(l.file)
	}
	if err == nil {
		err = l.mapPage()
	}
	if err != nil {
		return errors.Join(err, l.Release())
	}
	return nil
}

func readLastAppend(file vfs.File) int64 {
	var old [plainPageSize]byte
	if _, err := file.ReadAt(old[:], 0); err != nil || binary.NativeEndian.Uint64(old[:]) != pageVersion {
		return 0
	}
	return int64(binary.NativeEndian.Uint64(old[unsafe.Offsetof(page{}.appendedAt):]))
}

// LastAppend returns the time of the last append that the writer before this one
// announced, or 0. After a power loss it may lag.
func (l *Lock) LastAppend() int64 { return l.lastAppend }

// clearPage needs no room on the disk, since only an open log can free any.
func clearPage(file vfs.File) error {
	_, err := file.WriteAt(make([]byte, pageSize), 0)
	if !vfs.IsFull(err) {
		return err
	}
	// A hole reads as zeros too. Announcements are lost until it can be filled.
	if err := file.Truncate(0); err != nil {
		return err
	}
	return file.Truncate(pageSize)
}

func lockFile(dir vfs.Dir, name string, exclusive bool, holder string) (vfs.File, error) {
	file, err := dir.Open(name, vfs.WriteOrMake)
	if err != nil {
		return nil, err
	}
	err = file.Lock(exclusive)
	if err == nil {
		return file, nil
	}
	if errors.Is(err, vfs.ErrLocked) {
		err = fmt.Errorf("%w: %s %s", ErrLocked, holder, dir.Path)
	}
	return nil, errors.Join(err, file.Close())
}

// InKafkaDir reports whether the directory lies in a Kafka data directory.
func (l *Lock) InKafkaDir() bool { return l.inKafkaDir }

// Announce tells other processes how far the log has come.
func (l *Lock) Announce(a Announcement) {
	clockMoved := false
	// If someone has cut the file, or the disk has no room for the page, readers
	// go by the batches and the durable offset instead.
	_ = vfs.Guard(func() error {
		if l.page.journaled.Load() != a.Journaled {
			store(&l.page.journaled, a.Journaled)
		}
		if l.page.era.Load() != a.Era { // before the end, which a reader loads first
			store(&l.page.era, a.Era)
		}
		store(&l.page.end, a.End)
		if clockMoved = l.page.appendedAt.Load() != a.AppendedAt; clockMoved {
			store(&l.page.appendedAt, a.AppendedAt)
		}
		if l.page.version.Load() == 0 {
			store(&l.page.version, pageVersion)
		}
		return nil
	})
	l.ring(clockMoved)
}

// Release lets go of the directory. It may be called again.
func (l *Lock) Release() (err error) {
	if l.mapping != nil {
		err = l.mapping.Unmap()
	}
	err = errors.Join(err, closeAll(l.file, l.broker))
	l.file, l.broker, l.mapping, l.page, l.bell = nil, nil, nil, nil, nil
	return err
}

// closeAll closes those files that are not nil.
func closeAll(files ...vfs.File) (err error) {
	for _, file := range files {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}

// Announcement is what a live writer last announced.
type Announcement struct {
	// End is where the log ends, and AppendedAt when it last grew.
	End, AppendedAt int64
	// Journaled is how far its volume's journal makes it durable.
	Journaled int64
	// Era is drawn when the log is opened, and again once a truncation or a new mode has
	// been saved. A writer that knows no eras has 0.
	Era int64
}

// Listen returns the announcement of a directory's writer, if it has one that
// is ready. It changes nothing and takes no lock.
func Listen(dir vfs.Dir) (a Announcement, live bool, err error) {
	file, err := dir.Open(layout.LockFile, vfs.Read)
	if err != nil {
		return a, false, vfs.IgnoreMissing(err)
	}
	defer file.Close()
	if locked, err := file.Locked(); !locked {
		return a, false, err
	}
	if info, err := file.Stat(); err != nil || info.Size < plainPageSize {
		return a, false, err
	}
	mapping, err := file.Map(pageSize, false) // a read could see half of a store
	if err != nil {
		return a, false, err
	}
	defer func() { err = errors.Join(err, mapping.Unmap()) }()
	var version int64
	err = vfs.Guard(func() error {
		p := pageIn(mapping)
		version = p.version.Load()
		a = p.read()
		return nil
	})
	if errors.Is(err, vfs.ErrFault) { // a writer is clearing it
		return a, false, nil
	}
	if version > pageVersion {
		return a, false, fmt.Errorf("%s: %w", dir.Join(layout.LockFile), newerError(int(version), pageVersion))
	}
	return a, version == pageVersion, err
}
