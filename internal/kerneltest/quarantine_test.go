package kerneltest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/strake/strake/internal/vfs"
)

// quarantine is the real file system, except that Unmap leaves the addresses reserved
// and inaccessible. A reader who outlives its pin then faults instead of seeing
// another file. Only the last few thousand mappings are kept so.
type quarantine struct {
	vfs.OS
	kept chan vfs.Mapping
}

// quarantinedDir returns a temporary directory on such a file system.
func quarantinedDir(t *testing.T) string {
	dir, q := t.TempDir(), quarantine{kept: make(chan vfs.Mapping, 8192)}
	t.Cleanup(vfs.Mount(dir, q))
	t.Cleanup(func() {
		for len(q.kept) > 0 {
			require.NoError(t, (<-q.kept).Unmap())
		}
	})
	return dir
}

func (q quarantine) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := q.OS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return quarantinedFile{file, q.kept}, nil
}

type quarantinedFile struct {
	vfs.File
	kept chan vfs.Mapping
}

func (f quarantinedFile) Map(length int64, writable bool) (vfs.Mapping, error) {
	mapping, err := f.File.Map(length, writable)
	if err != nil {
		return nil, err
	}
	return quarantinedMapping{mapping, f.kept}, nil
}

type quarantinedMapping struct {
	vfs.Mapping
	kept chan vfs.Mapping
}

func (m quarantinedMapping) Unmap() error {
	if err := unix.Mprotect(m.Bytes(), unix.PROT_NONE); err != nil {
		return err
	}
	for {
		select {
		case m.kept <- m.Mapping:
			return nil
		default:
			if err := (<-m.kept).Unmap(); err != nil {
				return err
			}
		}
	}
}

func TestQuarantinedMappingFaults(t *testing.T) {
	dir := vfs.At(quarantinedDir(t))
	require.NoError(t, dir.WriteFile("f", []byte("abc")))
	file, err := dir.Open("f", vfs.Read)
	require.NoError(t, err)
	defer file.Close()
	mapping, err := file.Map(3, false)
	require.NoError(t, err)

	seen := make([]byte, 3)
	read := func() error {
		copy(seen, mapping.Bytes())
		return nil
	}
	require.NoError(t, vfs.Guard(read))
	require.Equal(t, "abc", string(seen))
	require.NoError(t, mapping.Unmap())
	require.ErrorIs(t, vfs.Guard(read), vfs.ErrFault)
}
