package crashtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A backupScene is a source, which may have changed since a first backup.
type backupScene struct {
	*specimen
	source string
	// logs are the names of those in the source, or "." if it is one.
	logs []string
	// last is nil if there is no backup yet.
	last, next shownLogs
	checks     int
}

// shownLogs has what a committed reader gets from each log that exists.
type shownLogs map[string]shownLog

type shownLog struct {
	start   int64
	entries []entry
}

const backupDir = "backup"

func (s *backupScene) backUp(disk *simfs.FS) error {
	return log.BackupDir(context.Background(), disk.Path(s.source), disk.Path(backupDir), on(disk, log.Options{}))
}

func (s *backupScene) show(open func(name string) (*log.Log, error)) (shownLogs, error) {
	var shown shownLogs
	for _, name := range s.logs {
		l, err := open(name)
		if isNoLog(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		entries, err := read(l, log.Earliest, log.ReadCommitted)
		if shown == nil {
			shown = shownLogs{}
		}
		shown[name] = shownLog{l.Offsets().LogStart, entries}
		if err := errors.Join(err, l.Close()); err != nil {
			return nil, err
		}
	}
	return shown, nil
}

// showVerified changes nothing.
func (s *backupScene) showVerified(disk *simfs.FS, root string) (shownLogs, error) {
	return s.show(func(name string) (*log.Log, error) {
		dir := disk.Path(root + "/" + name)
		found, err := log.Verify(context.Background(), dir, log.Options{})
		if err == nil && len(found.Damage)+len(found.Rebuildable)+len(found.Torn) > 0 {
			err = fmt.Errorf("Verify finds %v, %v and %v", found.Damage, found.Rebuildable, found.Torn)
		}
		if err != nil {
			return nil, err
		}
		return log.Open(dir, log.Options{ReadOnly: true})
	})
}

// check wants the last backup or the next by each way in, and the next once it is repeated.
func (s *backupScene) check(image *simfs.FS, returned bool) error {
	image.SetCapacity(simfs.Unlimited)
	read, err := s.showVerified(image, backupDir)
	if err != nil {
		return fmt.Errorf("read-only: %w", err)
	}
	if !reflect.DeepEqual(read, s.next) && (returned || !reflect.DeepEqual(read, s.last)) {
		return fmt.Errorf("a reader gets %v, and neither %v nor %v", read, s.last, s.next)
	}
	way := backupUses[s.checks%len(backupUses)]
	s.checks++
	disk := image.Clone()
	defer disk.Mount()()
	shown, err := way.use(s, disk)
	if err == nil && !reflect.DeepEqual(shown, read) {
		err = fmt.Errorf("it shows %v, and a reader got %v", shown, read)
	}
	if err == nil {
		err = s.repeat(disk)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", way.name, err)
	}
	return nil
}

// backupUses take turns. There is one more than the images of a step, so each meets every kind.
var backupUses = []struct {
	name string
	use  func(*backupScene, *simfs.FS) (shownLogs, error)
}{
	{"opened alone", (*backupScene).openAlone},
	{"read", (*backupScene).read},
	{"opened in a volume", (*backupScene).openInVolume},
	{"restored", (*backupScene).restore},
	{"read", (*backupScene).read},
}

func (s *backupScene) read(disk *simfs.FS) (shownLogs, error) {
	return s.show(func(name string) (*log.Log, error) {
		return log.Open(disk.Path(backupDir+"/"+name), log.Options{ReadOnly: true})
	})
}

func (s *backupScene) openAlone(disk *simfs.FS) (shownLogs, error) {
	return s.show(func(name string) (*log.Log, error) {
		return log.Open(disk.Path(backupDir+"/"+name), log.Options{MustExist: true})
	})
}

func (s *backupScene) openInVolume(disk *simfs.FS) (shownLogs, error) {
	if read, err := s.read(disk); err != nil || read == nil || s.logs[0] == "." {
		return read, err
	}
	v, err := log.OpenVolume(disk.Path(backupDir), log.VolumeOptions{})
	if err != nil {
		return nil, err
	}
	shown, err := s.show(func(name string) (*log.Log, error) { return v.Open(name, log.Options{MustExist: true}) })
	return shown, errors.Join(err, v.Close())
}

func (s *backupScene) restore(disk *simfs.FS) (shownLogs, error) {
	if _, err := log.RestoreDetached(context.Background(), disk.Path("restored"), log.RestoreFrom{Backup: disk.Path(backupDir)}, log.Options{}); isNoLog(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return s.showVerified(disk, "restored")
}

func (s *backupScene) repeat(disk *simfs.FS) error {
	if err := s.backUp(disk); err != nil {
		return fmt.Errorf("the next run: %w", err)
	}
	if _, err := disk.Stat(disk.Path(backupDir + "/" + layout.BackupStageDir)); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the next run has left its stage: %w", err)
	}
	lost := disk.Crash(simfs.LoseAll)
	defer lost.Mount()()
	shown, err := s.showVerified(lost, backupDir)
	if err == nil && !reflect.DeepEqual(shown, s.next) {
		err = fmt.Errorf("the next run leaves %v, not %v", shown, s.next)
	}
	return errors.Join(err, checkLeaks(disk))
}

// newBackupScene takes a disk as a power loss would leave it.
func newBackupScene(t *testing.T, disk *simfs.FS, source string, logs ...string) *backupScene {
	s := &backupScene{specimen: specimenOf(disk, simfs.LoseAll), source: source, logs: logs}
	disk = s.blemished(t)
	var err error
	s.last, err = s.showVerified(disk, backupDir)
	require.NoError(t, err)
	require.NoError(t, s.backUp(disk))
	s.next, err = s.showVerified(disk, backupDir)
	require.NoError(t, err)
	require.Len(t, s.next, len(logs))
	require.NotEqual(t, s.last, s.next)
	return s
}

// backupChanges are what happens to a log between one backup and the next.
var backupChanges = []struct {
	name   string
	change func(t *testing.T, l *log.Log)
}{
	{"first", func(t *testing.T, l *log.Log) { appendKeyed(t, l, 30) }},
	{"appended", func(t *testing.T, l *log.Log) { appendKeyed(t, l, 3) }},
	{"cleaned", func(t *testing.T, l *log.Log) {
		appendKeyed(t, l, 25)
		require.NoError(t, l.DeleteBefore(2))
		_, err := l.Clean(t.Context())
		require.NoError(t, err)
	}},
	{"truncated", func(t *testing.T, l *log.Log) {
		require.NoError(t, l.TruncateTo(l.Offsets().LogEnd-3))
		appendKeyed(t, l, 2)
	}},
}

func appendKeyed(t *testing.T, l *log.Log, count int) {
	for i := range count {
		r := numbered(l.Offsets().LogEnd)
		r.Key = fmt.Append(nil, i%7)
		_, err := l.Append(r)
		require.NoError(t, err)
	}
}

func (s *backupScene) run(t *testing.T, name string) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		states, trials := s.interruptSome(t, share(50, 1), share(300, 1), s.backUp, s.check)
		t.Logf("%d crash states, %d failed steps", states, trials)
	})
}

func TestAnInterruptedBackupLeavesTheLastOneOrTheNext(t *testing.T) {
	disk := mounted(t, simfs.New(1))
	l := mustOpen(t, disk, log.Options{Compaction: compaction, TopicID: [16]byte{7}})
	for _, step := range backupChanges {
		step.change(t, l)
		s := newBackupScene(t, disk, logDir, ".")
		entries, err := read(l, log.Earliest, log.ReadCommitted)
		require.NoError(t, err)
		require.Equal(t, entries, s.next["."].entries)
		s.run(t, step.name)
		require.NoError(t, s.backUp(disk))
	}
}

// The source has lost its power, so its last records and markers are in the journal alone.
func TestAnInterruptedBackupOfAVolumeLeavesAllLogsAsTheyWereOrAsTheyAre(t *testing.T) {
	disk := mounted(t, simfs.New(1))
	v, err := log.OpenVolume(disk.Path("volume"), log.VolumeOptions{})
	require.NoError(t, err)
	defer v.Close()
	var logs []*log.Log
	names := []string{"a-0", "raft/b", "late-0"}
	for i, step := range backupChanges {
		for _, name := range names[len(logs):min(i+2, len(names))] {
			l, err := v.Open(name, on(disk, log.Options{Compaction: compaction}))
			require.NoError(t, err)
			logs = append(logs, l)
		}
		step.change(t, logs[0])
		var txns []*log.Txn
		for _, l := range append(slices.Clone(logs), logs[1]) {
			txn, err := l.Begin()
			require.NoError(t, err)
			_, err = txn.Append(record.Record{Key: []byte(step.name), Value: []byte("committed")})
			require.NoError(t, err)
			txns = append(txns, txn)
		}
		require.NoError(t, v.Commit(txns[:len(logs)]...))
		s := newBackupScene(t, disk, "volume", names[:len(logs)]...)
		require.NoError(t, s.backUp(disk))
		require.NoError(t, txns[len(logs)].Abort())
		for i, l := range logs {
			entries, err := read(l, log.Earliest, log.ReadCommitted)
			require.NoError(t, err)
			require.Equal(t, entries, s.next[names[i]].entries)
		}
		s.run(t, step.name)
	}
}

func TestAFailedReadNeverMakesABackupWrong(t *testing.T) {
	disk := mounted(t, simfs.New(1))
	l := mustOpen(t, disk, log.Options{Compaction: compaction})
	for _, step := range backupChanges {
		step.change(t, l)
		s := newBackupScene(t, disk, logDir, ".")
		undisturbed := s.blemished(t)
		require.NoError(t, s.backUp(undisturbed))
		for at := 1; at <= undisturbed.Reads(); at += share(13, 1) {
			disk := s.blemished(t)
			disk.InjectRead(simfs.Fault{At: at})
			err := s.backUp(disk)
			require.Empty(t, disk.Leaks())
			disk.Heal()
			require.NoError(t, s.check(disk, err == nil), "%s, read %d", step.name, at)
		}
		require.NoError(t, s.backUp(disk))
	}
}

func TestAnInterruptedDetachedRestoreLeavesTheWholeLogOrCanBeRepeated(t *testing.T) {
	s := &backupScene{specimen: newSpecimen(t, &tieredRecipes[0]), logs: []string{"."}}
	restore := func(disk *simfs.FS) error {
		opts := on(disk, log.Options{Tier: tier})
		opts.Tier.Name = logDir
		_, err := log.RestoreDetached(context.Background(), disk.Path("restored"), log.RestoreFrom{UntilOffset: s.end / 2}, opts)
		return err
	}
	disk := s.blemished(t)
	require.NoError(t, restore(disk))
	want, err := s.showVerified(disk, "restored")
	require.NoError(t, err)
	require.NotEmpty(t, want["."].entries)
	states, trials := s.interruptSome(t, share(20, 1), share(100, 1), restore, func(image *simfs.FS, returned bool) error {
		shown, err := s.showVerified(image, "restored")
		if shown == nil && err == nil && !returned {
			if err := restore(image); err != nil {
				return err
			}
			shown, err = s.showVerified(image, "restored")
		}
		if err == nil && !reflect.DeepEqual(shown, want) {
			err = fmt.Errorf("it shows %v, not %v", shown, want)
		}
		return err
	})
	t.Logf("%d crash states, %d failed steps", states, trials)
}
