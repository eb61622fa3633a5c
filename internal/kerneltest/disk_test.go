package kerneltest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// smallDisks mount a file system of a few MiB on an empty directory.
var smallDisks = map[string]func(dir, image string) *exec.Cmd{
	"tmpfs": func(dir, _ string) *exec.Cmd {
		return exec.Command("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", dir)
	},
	"ext4": func(dir, image string) *exec.Cmd {
		return exec.Command("sh", "-c", `mkfs.ext4 -q -m 0 -N 512 "$1" 8M && mount -o loop "$1" "$2"`, "sh", image, dir)
	},
	// It copies on write, so reserved zeros hold no space. The file leaves a few MiB.
	"btrfs": func(dir, image string) *exec.Cmd {
		return exec.Command("sh", "-c", `truncate -s 120M "$1" && mkfs.btrfs -q "$1" && mount -o loop "$1" "$2" && fallocate -l 34M "$2/taken"`, "sh", image, dir)
	},
}

func mountSmallDisk(t *testing.T, kind string) string {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		t.Skip("mounting a file system needs root on Linux")
	}
	dir := t.TempDir()
	if output, err := smallDisks[kind](dir, filepath.Join(t.TempDir(), "image")).CombinedOutput(); err != nil {
		t.Skipf("cannot mount %s here: %v: %s", kind, err, output)
	}
	t.Cleanup(func() { require.NoError(t, exec.Command("umount", dir).Run(), "a file or mapping is still open") })
	return dir
}

func appendUntilFull(t *testing.T, l *log.Log) (end int64) {
	for end = l.Offsets().LogEnd; ; end++ {
		records := make([]record.Record, 16)
		for i := range records {
			records[i].Value = valueAt(end + int64(i))
		}
		if _, err := l.AppendAt(end, records...); err != nil {
			require.ErrorIs(t, err, syscall.ENOSPC)
			require.NotErrorIs(t, err, log.ErrFailed)
			require.Equal(t, end, l.Offsets().LogEnd)
			return end
		}
		end += int64(len(records) - 1)
	}
}

func TestAFullDiskLeavesTheLogReadableAndWritableOnceThereIsRoom(t *testing.T) {
	for kind := range smallDisks {
		for name, policy := range policies {
			t.Run(kind+"/"+name, func(t *testing.T) {
				dir, opts := filepath.Join(mountSmallDisk(t, kind), "log"), log.Options{Sync: policy, SegmentBytes: 512 << 10}
				l, err := log.Open(dir, opts)
				require.NoError(t, err)
				defer func() { require.NoError(t, l.Close()) }()
				full := appendUntilFull(t, l)
				requireValues(t, l, full)

				require.NoError(t, l.Close())
				reopened, err := log.Open(dir, opts)
				require.NoError(t, err)
				l = reopened
				require.NoError(t, l.DeleteBefore(full/2))
				fullAgain := appendUntilFull(t, l)
				require.Greater(t, fullAgain, full+full/8)
				requireValues(t, l, fullAgain)
			})
		}
	}
}

// fillUp writes to a file beside the log until the disk takes no more.
func fillUp(t *testing.T, disk string) {
	hog, err := os.OpenFile(filepath.Join(disk, "hog"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer hog.Close()
	for _, size := range []int{1 << 20, 4096, 4096} {
		syscall.Sync()
		for err = nil; err == nil; {
			_, err = hog.Write(make([]byte, size))
		}
		require.ErrorIs(t, err, syscall.ENOSPC)
	}
}

func TestSpaceCanBeFreedOnADiskThatAnotherProgramHasFilled(t *testing.T) {
	frees := map[string]func(*testing.T, *log.Log) error{
		"trim": func(_ *testing.T, l *log.Log) error { return l.DeleteBefore(log.Latest) },
		"retention": func(t *testing.T, l *log.Log) error {
			opts := l.Options()
			opts.Retention.Bytes = 1
			require.NoError(t, l.Reconfigure(opts))
			_, err := l.Clean(t.Context())
			return err
		},
		"remove": func(t *testing.T, l *log.Log) error {
			return errors.Join(l.Close(), log.Remove(t.Context(), l.Dir(), log.Options{}))
		},
	}
	for kind := range smallDisks {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			disk := mountSmallDisk(t, kind)
			opts := log.Options{Sync: log.SyncNever, SegmentBytes: 256 << 10}
			for name, free := range frees {
				l, err := log.Open(filepath.Join(disk, name), opts)
				require.NoError(t, err)
				for range 70 {
					_, err := l.Append(record.Record{Value: make([]byte, 10_000)})
					require.NoError(t, err)
				}
				require.NoError(t, l.Sync())
				fillUp(t, disk)
				for err == nil { // through the mapping, into space that looked reserved
					_, err = l.Append(record.Record{Value: make([]byte, 1000)})
				}
				require.ErrorIs(t, err, syscall.ENOSPC)
				require.NoError(t, l.Close())
				fillUp(t, disk)

				l, err = log.Open(l.Dir(), opts)
				require.NoError(t, err)
				require.NoError(t, free(t, l), name)
				require.NoError(t, l.Close())
				syscall.Sync()
				require.NoError(t, os.WriteFile(filepath.Join(disk, "room"), make([]byte, 200<<10), 0o600), name)
				require.NoError(t, errors.Join(os.Remove(filepath.Join(disk, "hog")), os.Remove(filepath.Join(disk, "room"))))
			}
		})
	}
}

func TestAFileCutUnderItsMappingIsAnErrorNotACrash(t *testing.T) {
	l, err := log.Open(t.TempDir(), log.Options{Sync: log.SyncNever, SegmentBytes: 256 << 10})
	require.NoError(t, err)
	defer l.Close()
	for offset := range int64(1500) {
		_, err := l.Append(record.Record{Value: valueAt(offset)})
		require.NoError(t, err)
	}
	_, err = l.Clean(t.Context())
	require.NoError(t, err)
	requireValues(t, l, 1500) // which maps every segment
	files, err := filepath.Glob(filepath.Join(l.Dir(), "*.log"))
	require.NoError(t, err)

	cut, touched := false, byte(0)
	err = l.Scan(t.Context(), 100, log.ReadUncommitted, func(r *record.View) bool {
		if !cut {
			cut = true
			require.NoError(t, errors.Join(os.Truncate(files[0], 4096), os.Truncate(files[len(files)-1], 0)))
		}
		touched += r.Value[0] // lent bytes fault in the caller's code
		return true
	})
	require.ErrorIs(t, err, log.ErrCorrupt)
	require.Zero(t, touched)

	for _, offset := range []int64{100, 1499} {
		for _, err = range l.Records(offset, log.ReadUncommitted) {
			break
		}
		require.ErrorIs(t, err, log.ErrCorrupt, "offset %d", offset)
	}
	_, err = l.Append(record.Record{Value: []byte("into the void")})
	require.ErrorIs(t, err, log.ErrFailed)
}
