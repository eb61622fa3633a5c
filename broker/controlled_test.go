package broker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/placement"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// decided has two partitions on broker 0, and one elsewhere.
var decided = broker.Topic{Name: "t", ID: broker.ID{1}, Replicas: placement.Assignment{{0, 1}, {1, 0}, {1, 2}}}

// decisions each follow decided, whose logs have a record. They come with the ends of the logs after them.
var decisions = map[string]struct {
	topic broker.Topic
	want  string
}{
	"the same": {decided, "t-0 1, t-1 1, "},
	"another":  {broker.Topic{Name: "u", ID: broker.ID{2}, Replicas: placement.Assignment{{0}}}, "t-0 1, t-1 1, u-0 0, "},
	"moved, grown and reconfigured": {broker.Topic{
		Name: "t", ID: decided.ID, Replicas: placement.Assignment{{0, 2}, {1, 2}, {0, 2}, {0}}, Settings: map[string]string{"segment.bytes": "9999"},
	}, "t-0 1, t-2 0, t-3 0, "},
	"made again":             {broker.Topic{Name: "t", ID: broker.ID{2}, Replicas: placement.Assignment{{0}}}, "t-0 0, "},
	"deleted":                {broker.Topic{Name: "t", ID: decided.ID}, ""},
	"an earlier one deleted": {broker.Topic{Name: "t", ID: broker.ID{9}}, "t-0 1, t-1 1, "},
}

func controlled() broker.Options { return broker.Options{Controlled: true} }

func applyDecided(t *testing.T, c *broker.Catalog) {
	require.NoError(t, c.Apply(t.Context(), decided))
	write(t, logOf(t, c, "t", 0), "record")
	write(t, logOf(t, c, "t", 1), "record")
}

func prepareControlled(t *testing.T, opts broker.Options) (*simfs.FS, *broker.Catalog) {
	disk := simfs.New(1)
	t.Cleanup(disk.Mount())
	c, err := broker.Open(disk.Path("data"), opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() }) // its disk may have failed
	applyDecided(t, c)
	return disk, c
}

func logEnds(t *testing.T, c *broker.Catalog) (ends string) {
	require.ElementsMatch(t, openLogs(c), directories(t, c))
	for tp, l := range c.Logs() {
		ends += fmt.Sprintf("%s %d, ", tp, l.Offsets().LogEnd)
	}
	return ends
}

// afterEachCrash opens what a power loss leaves at each step of a change.
func afterEachCrash(t *testing.T, disk *simfs.FS, opts broker.Options, change func(), check func(*broker.Catalog)) {
	var crashed []*simfs.FS
	disk.BeforeStep(func(step simfs.Step) { crashed = append(crashed, disk.Clone(), disk.Crash(uint64(step.Number))) })
	change()
	disk.BeforeStep(nil)
	for _, image := range append(crashed, disk.Crash(simfs.LoseAll)) {
		unmount := image.Mount()
		c, err := broker.Open(image.Path("data"), opts)
		require.NoError(t, err)
		check(c)
		require.NoError(t, c.Close())
		unmount()
	}
}

func TestApplyGoesOnAfterAPowerLossAndThenChangesNothing(t *testing.T) {
	for name, d := range decisions {
		t.Run(name, func(t *testing.T) {
			disk, c := prepareControlled(t, controlled())
			apply := func(c *broker.Catalog) {
				require.NoError(t, c.Apply(t.Context(), d.topic))
				require.Equal(t, d.want, logEnds(t, c))
				if stored, _ := c.Topic(d.topic.Name); len(d.topic.Replicas) > 0 {
					require.Equal(t, fmt.Sprint(d.topic), fmt.Sprint(stored))
				}
			}
			afterEachCrash(t, disk, controlled(), func() { apply(c) }, apply)
			steps := disk.Steps()
			require.NoError(t, c.Apply(t.Context(), d.topic))
			require.Equal(t, steps, disk.Steps())
		})
	}
}

func TestApplyGoesOnAfterADiskError(t *testing.T) {
	for name, d := range decisions {
		t.Run(name, func(t *testing.T) {
			disk, c := prepareControlled(t, controlled())
			first := disk.Steps() + 1
			require.NoError(t, c.Apply(t.Context(), d.topic))
			for step := first; step <= disk.Steps(); step++ {
				disk, c := prepareControlled(t, controlled())
				disk.Inject(simfs.Fault{At: step})
				_ = c.Apply(t.Context(), d.topic) // Some errors cost only a warning.
				require.NoError(t, c.Recover(t.Context()), "step %d", step)
				require.NoError(t, c.Apply(t.Context(), d.topic), "step %d", step)
				require.Equal(t, d.want, logEnds(t, c), "step %d", step)
			}
		})
	}
}

func TestApplyRefusesWhatNoControllerDecides(t *testing.T) {
	c := fresh(t, controlled())
	applyDecided(t, c)
	here := placement.Assignment{{0}}
	for _, refused := range []struct {
		topic broker.Topic
		want  error
	}{
		{broker.Topic{Name: "../t", ID: broker.ID{2}, Replicas: here}, broker.ErrInvalidTopicName},
		{broker.Topic{Name: "t", Replicas: here}, broker.ErrInvalidAssignment},
		{broker.Topic{Name: "u", ID: decided.ID, Replicas: here}, broker.ErrInvalidAssignment},
		{broker.Topic{Name: "t", ID: decided.ID, Replicas: here}, broker.ErrInvalidPartitions},
		{broker.Topic{Name: "t", ID: broker.ID{2}, Replicas: here, Settings: map[string]string{"segment.bytes": "x"}}, broker.ErrInvalidSetting},
	} {
		require.ErrorIs(t, c.Apply(t.Context(), refused.topic), refused.want)
	}
	require.Equal(t, "t-0 1, t-1 1, ", logEnds(t, c))
}

func TestAControlledCatalogDecidesNothingAndIsNotOpenedAlone(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "old"})
	require.NoError(t, c.Close())
	c = open(t, c.Dir(), controlled())
	for name, change := range changes {
		require.ErrorIs(t, change(c), broker.ErrControlled, name)
	}
	create(t, c, broker.NewTopic{Name: "new", ValidateOnly: true})
	require.Equal(t, "old-0 0, ", logEnds(t, c))
	require.NoError(t, c.Close())
	_, err := broker.Open(c.Dir(), broker.Options{})
	require.ErrorIs(t, err, broker.ErrControlled)
}

func TestRenewSetsAReplicaAsideOrMakesAMissingOne(t *testing.T) {
	for _, volume := range []*log.VolumeOptions{nil, {JournalBytes: 1 << 20}} {
		c := fresh(t, broker.Options{Controlled: true, Volume: volume})
		applyDecided(t, c)
		setAside, err := seam.Renew(t.Context(), c, "t", 0)
		require.NoError(t, err)
		old, err := log.Open(setAside, log.Options{ReadOnly: true})
		require.NoError(t, err)
		require.EqualValues(t, 1, old.Offsets().LogEnd)
		require.NoError(t, old.Close())

		require.NoError(t, os.RemoveAll(filepath.Join(c.Dir(), "t-1")))
		setAside, err = seam.Renew(t.Context(), c, "t", 1)
		require.NoError(t, err)
		require.Empty(t, setAside)
		write(t, logOf(t, c, "t", 1), "new")
		require.Equal(t, "t-0 0, t-1 1, ", logEnds(t, reopen(t, c)))
	}
	c := fresh(t, controlled())
	applyDecided(t, c)
	_, err := seam.Renew(t.Context(), c, "t", 2)
	require.ErrorIs(t, err, broker.ErrNotHosted)
	_, err = seam.Renew(t.Context(), c, "t", 3)
	require.ErrorIs(t, err, broker.ErrUnknownPartition)
}

func TestAPowerLossDuringRenewLosesNoByteAndCanBeFollowedByAnother(t *testing.T) {
	for _, volume := range []*log.VolumeOptions{nil, {JournalBytes: 64 << 10}} {
		opts := broker.Options{Controlled: true, Volume: volume}
		disk, c := prepareControlled(t, opts)
		renew := func(c *broker.Catalog) {
			_, err := seam.Renew(t.Context(), c, "t", 0)
			require.NoError(t, err)
			require.Equal(t, "t-0 0, t-1 1, ", logEnds(t, c))
			require.EqualValues(t, 1, recordsSetAside(t, c))
		}
		afterEachCrash(t, disk, opts, func() { renew(c) }, renew)
	}
}

func recordsSetAside(t *testing.T, c *broker.Catalog) (count int64) {
	damaged := vfs.At(filepath.Join(c.Dir(), layout.InternalDir, layout.DamagedDir))
	places, err := damaged.List()
	require.NoError(t, err)
	for _, place := range places {
		if l, err := log.Open(filepath.Join(damaged.Join(place), "t-0"), log.Options{ReadOnly: true}); err == nil {
			count += l.Offsets().LogEnd
			require.NoError(t, l.Close())
		}
	}
	return count
}
