package crashtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

func remove(disk *simfs.FS) error {
	return log.Remove(context.Background(), disk.Path(logDir), on(disk, log.Options{Tier: tier}))
}

// checkGone looks before and after a power loss.
func checkGone(disk *simfs.FS) error {
	for _, disk := range []*simfs.FS{disk, disk.Crash(simfs.LoseAll)} {
		if _, err := disk.Stat(disk.Path(logDir)); !errors.Is(err, fs.ErrNotExist) || len(disk.Files()) > 0 {
			return fmt.Errorf("the directory is left, or these files: %v", slices.Sorted(maps.Keys(disk.Files())))
		}
	}
	return nil
}

func TestAnInterruptedRemoveLeavesAllOrNothingAndCanBeRepeated(t *testing.T) {
	for _, recipe := range slices.Concat(recipes, tieredRecipes) {
		t.Run(recipe.name, func(t *testing.T) {
			t.Parallel()
			s := newSpecimen(t, &recipe)
			left := s.legacy(false, s.promise, emptyAt(0, s.replicated), emptyAt(0, false))
			states, trials := s.interrupt(t, remove, func(image *simfs.FS, returned bool) error {
				if returned {
					return checkGone(image)
				}
				if err := inspect(&profile{}, image.Clone(), left); err != nil {
					return err
				}
				return errors.Join(remove(image), checkGone(image))
			})
			t.Logf("%d crash states, %d failed steps", states, trials)
		})
	}
}

func TestARepeatedRemoveSparesTheNextLogOfItsFolder(t *testing.T) {
	disk := newSpecimen(t, &tieredRecipes[0]).blemished(t)
	var killed *simfs.FS
	disk.BeforeStep(func(simfs.Step) {
		if killed == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(disk.Files())), isInStore) {
			killed = mounted(t, disk.Clone())
		}
	})
	require.NoError(t, remove(disk))

	options := on(killed, log.Options{Tier: tier})
	options.Tier.Name = logDir
	next, err := log.Open(killed.Path("elsewhere"), options)
	require.NoError(t, err)
	defer next.Close()
	appendUpTo(t, next, 80)
	_, err = next.Clean(t.Context())
	require.NoError(t, err)

	require.NoError(t, remove(killed))
	require.Len(t, offsetsIn(t, next), 80)
}

func isClaim(name string) bool { return strings.HasSuffix(name, ".claim") }

func TestRemoveFreesAFolderThatACrashLeftHalfClaimed(t *testing.T) {
	disk := mounted(t, simfs.New(0))
	l := mustOpen(t, disk, log.Options{Tier: tier})
	appendUpTo(t, l, 30)
	var killed *simfs.FS
	disk.BeforeStep(func(simfs.Step) {
		if killed == nil && slices.ContainsFunc(slices.Collect(maps.Keys(disk.Files())), isClaim) {
			killed = mounted(t, disk.Clone())
		}
	})
	_, err := l.Clean(t.Context())
	require.NoError(t, err)
	require.NoError(t, errors.Join(remove(killed), checkGone(killed)))
}
