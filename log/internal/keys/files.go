package keys

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/strake/strake/internal/keyfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// Files returns the names of the index's files in a directory, in order.
func Files(dir vfs.Dir) ([]string, error) {
	names, err := dir.List()
	names = slices.DeleteFunc(names, func(name string) bool { return !layout.IsKeysFile(name) })
	slices.Sort(names)
	return names, err
}

// findRuns opens the longest chain of files that is right for a snapshot, leaving out those
// that are known to be damaged. It also returns the names of the others.
func findRuns(dir vfs.Dir, now *view.Snapshot, damaged []string) (runs []*run, others []string, err error) {
	names, err := Files(dir)
	if err != nil {
		return nil, nil, err
	}
	headers := make(map[string]keyfile.Header)
	for _, name := range names {
		h, err := readHeader(dir, name)
		switch {
		case errors.Is(err, keyfile.ErrDamaged) || errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, nil, err
		case !slices.Contains(damaged, name) && isRight(&h, now):
			headers[name] = h
		}
	}
	for end := now.LogStart; ; {
		// The names ascend by where the runs end.
		next := len(names) - 1
		for ; next >= 0; next-- {
			if h, ok := headers[names[next]]; ok && h.From <= end && h.To > end {
				break
			}
		}
		if next < 0 {
			return runs, names, nil
		}
		h := headers[names[next]]
		runs, end = append(runs, openRun(dir, names[next], h)), h.To
		names = slices.Delete(names, next, next+1)
	}
}

func isRight(h *keyfile.Header, now *view.Snapshot) bool {
	stamp := state.Stamp{Log: h.Log, Truncations: h.Truncations}
	return h.Log == now.Cuts.Log && h.Truncations <= now.Cuts.Truncations && h.To <= min(now.Cuts.IntactBelow(stamp), now.HighWatermark)
}

// Check reads all of the index's files, and returns those that are damaged. Beside a live
// writer, one with no header may be under way.
func Check(dir vfs.Dir, live bool) (damage []*segment.CorruptionError, err error) {
	names, err := Files(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		h, err := readHeader(dir, name)
		if errors.Is(err, keyfile.ErrDamaged) && live {
			continue
		}
		if err == nil {
			err = readAll(newRun(dir, name, h))
		}
		if blamed, ok := errors.AsType[damagedRun](err); ok {
			err = blamed.cause
		}
		switch {
		case errors.Is(err, keyfile.ErrDamaged) || errors.Is(err, vfs.ErrFault):
			damage = append(damage, state.Damage(dir.Join(name), err.Error()))
		case vfs.IgnoreMissing(err) != nil:
			return nil, err
		}
	}
	return damage, nil
}

func readAll(r *run) error {
	return r.use(func(data []byte) error {
		entries := r.Read(data)
		for entries.Next() {
			continue
		}
		return entries.Err
	})
}
