package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/logcopy"
	"github.com/strake/strake/log/internal/repair"
	"github.com/strake/strake/log/internal/tier"
)

// removed returns the copies whose logs the source no longer has.
func (d *directory) removed() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.old.copies)), func(name string) bool {
		_, isStaged := slices.BinarySearch(d.staged, name)
		return isStaged
	})
}

// hasPlaceFor reports whether the source has an empty directory or a link of a name or above it,
// as it has for a disk that is not mounted.
func (d *directory) hasPlaceFor(name string) bool {
	for at := name; at != "."; at = filepath.Dir(at) {
		dir := vfs.At(d.source.Join(at))
		_, isLink := dir.Target()
		if names, err := dir.List(); err == nil {
			return at == name || len(names) == 0
		} else if isLink || !errors.Is(err, fs.ErrNotExist) {
			return true
		}
	}
	return false
}

func (d *directory) noteRemoved() error {
	for _, name := range d.removed() {
		if d.hasPlaceFor(name) {
			d.warn(fmt.Errorf("%s is no longer a log of the source's; its copy stays while the source has that name", name))
			continue
		}
		if !d.Prune {
			d.warn(fmt.Errorf("%s is no longer in the source; its copy stays until it is removed or pruned", name))
			continue
		}
		d.doomed = append(d.doomed, name)
		if err := logcopy.New(d.ctx, d.optionsFor(name)).CheckOldCopy(); err != nil {
			return err
		}
		d.warn(fmt.Errorf("removing the copy of %s, which is no longer in the source", name))
	}
	return nil
}

func (d *directory) prune() error {
	for _, name := range slices.Backward(d.doomed) { // a log's directory may hold another
		if _, err := repair.Remove(d.ctx, &load.Dir{Dir: d.placeOf(name), Remote: new(tier.Remote)}); err != nil {
			return err
		}
	}
	return nil
}
