package peer

import (
	"errors"
	"path/filepath"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A Group is several open logs on one disk, whose appends are all synced.
type Group interface {
	// Log returns one of them, numbered from zero.
	Log(i int) Log
	// Submitter returns a function that appends what values[i] then holds to log i,
	// for every i, and only then waits for them all.
	Submitter(values [][]byte) func() error
	// Volume returns nil unless the logs are in a volume of Strake's.
	Volume() *log.Volume
	Close() error
}

// A GroupKind is a group with its tuning.
type GroupKind struct {
	Name string
	// Open creates a group in an empty directory.
	Open func(dir string, logs int) (Group, error)
}

// InVolume is logs with their defaults, in one volume.
func InVolume(options log.VolumeOptions) GroupKind {
	return GroupKind{"Volume", func(dir string, logs int) (Group, error) {
		v, err := log.OpenVolume(dir, options)
		if err != nil {
			return nil, err
		}
		return openGroup(v, logs, func(name string) (*log.Log, error) { return v.Open(name, log.Options{}) })
	}}
}

// Alone is logs with their defaults, each of which syncs by itself.
var Alone = GroupKind{"Logs alone", func(dir string, logs int) (Group, error) {
	return openGroup(nil, logs, func(name string) (*log.Log, error) { return log.Open(filepath.Join(dir, name), log.Options{}) })
}}

type strakeGroup struct {
	volume *log.Volume // may be nil
	logs   []*log.Log
}

// openGroup takes over the volume.
func openGroup(v *log.Volume, logs int, open func(name string) (*log.Log, error)) (Group, error) {
	g := &strakeGroup{v, make([]*log.Log, logs)}
	err := InParallel(logs, func(i int) (err error) {
		g.logs[i], err = open(strconv.Itoa(i))
		return err
	})
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *strakeGroup) Log(i int) Log { return OfLog(g.logs[i]) }

func (g *strakeGroup) Volume() *log.Volume { return g.volume }

func (g *strakeGroup) Submitter(values [][]byte) func() error {
	batches, pending := make([][]byte, len(values)), make([]*log.Pending, len(values))
	return func() (err error) {
		for i, value := range values {
			batches[i], err = record.AppendBatch(batches[i][:0], record.Encoding{}, record.Record{Value: value})
			if err != nil {
				return err
			}
			pending[i] = g.logs[i].SubmitBatch(batches[i])
		}
		for _, p := range pending {
			_, waitErr := p.Wait()
			err = errors.Join(err, waitErr)
		}
		return err
	}
}

func (g *strakeGroup) Close() error {
	if g.volume != nil {
		return g.volume.Close()
	}
	return CloseAll(g.logs)
}

// CloseAll closes the logs that are not nil.
func CloseAll(logs []*log.Log) error {
	return InParallel(len(logs), func(i int) error {
		if logs[i] == nil {
			return nil
		}
		return logs[i].Close()
	})
}

// InParallel overlaps work that mostly waits for the disk.
func InParallel(n int, work func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(32)
	for i := range n {
		group.Go(func() error { return work(i) })
	}
	return group.Wait()
}
