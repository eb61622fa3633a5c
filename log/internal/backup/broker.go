package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/record"
)

// The logs that Strake's broker keeps for itself. docs/format.md has their rows.
var (
	catalogLog      = filepath.Join(layout.InternalDir, "catalog")
	offsetsLog      = filepath.Join(layout.InternalDir, "offsets")
	transactionsLog = filepath.Join(layout.InternalDir, "transactions")
)

// A broker is what a run knows of the directory of Strake's own.
type broker struct {
	*directory
	catalog *catalog
	// coordinator is nil if the broker has no transactions.
	coordinator *coordinator
	// topics are those at the cut.
	topics map[string]*topic
}

func openBroker(d *directory, hasTransactions bool) (*broker, error) {
	b := &broker{directory: d}
	source, err := d.Open(d.source.Join(catalogLog))
	if err != nil {
		return nil, err
	}
	b.catalog = &catalog{table: table{source: source}, topics: make(map[string]*topic)}
	if !hasTransactions {
		return b, nil
	}
	if source, err = d.Open(d.source.Join(transactionsLog)); err != nil {
		return b, err
	}
	b.coordinator = newCoordinator(&probe{directory: d, dir: vfs.At(source.Dir.Path), open: source})
	return b, nil
}

func (b *broker) close() error {
	if b == nil {
		return nil
	}
	if b.coordinator != nil {
		b.coordinator.probe.close()
	}
	return b.catalog.source.Close()
}

// sampleAll samples each log at a known place in the coordinator's. The groups' offsets have no
// markers to count, so the cut is the instant at which they are sampled.
func (b *broker) sampleAll(cut map[string]*cutPoint, lastFrame func() (int64, error)) (frame int64, err error) {
	c := b.coordinator
	if err := c.beginTracking(b.ctx); err != nil {
		return 0, err
	}
	found, err := b.list()
	if err != nil {
		return 0, err
	}
	var trackErr error
	for _, name := range found.names {
		if name == offsetsLog {
			continue
		}
		cut[name] = b.sample(name, func(p *probe) (int64, error) {
			ends, at, err := c.sampleBeside(p.end)
			if err != nil {
				return 0, err
			}
			trackErr = c.restart(b.ctx, name, at)
			return ends[0], nil
		})
		if trackErr != nil {
			return 0, trackErr
		}
	}
	at := int64(-1)
	fix := func(offsetsEnd func() (int64, error)) (end int64, err error) {
		var values [2]int64
		values, at, err = c.sampleBeside(lastFrame, offsetsEnd)
		frame = values[0]
		return values[1], err
	}
	if !slices.Contains(found.names, offsetsLog) {
		_, err = fix(func() (int64, error) { return 0, nil })
	} else {
		p := b.sample(offsetsLog, func(p *probe) (int64, error) { return fix(p.end) })
		cut[offsetsLog], p.limit, err = p, p.from, p.failure
	}
	if err == nil && at < 0 {
		err = fmt.Errorf("%s: %w", b.source.Join(offsetsLog), errCutLost)
	}
	if err != nil {
		return 0, err
	}
	return frame, c.endTracking(b.ctx, at)
}

// complete follows the instant of the cut. It returns the logs to copy, which are the catalog's
// partitions, whether or not they were found, and those of the others that are no partitions.
func (b *broker) complete(cut map[string]*cutPoint, found []string) (names []string, err error) {
	point := func(name string) *cutPoint {
		if cut[name] == nil {
			cut[name] = newCutPoint()
		}
		return cut[name]
	}
	var partitions map[string]*topic
	catalog := point(catalogLog)
	if b.topics, partitions, catalog.limit, err = b.catalog.read(b.ctx); err != nil {
		return nil, err
	}
	names = slices.Sorted(maps.Keys(partitions))
	for _, name := range names {
		p := point(name)
		p.topic = partitions[name]
		// The sample may have met the remains of an earlier topic of that name.
		if p.failure != nil && b.sample(name, (*probe).end).failure == nil {
			return nil, fmt.Errorf("%s: %w", b.source.Join(name), errCutLost)
		}
		if b.coordinator != nil && p.failure == nil {
			if p.failure = b.coordinator.resolve(b.directory, name, p); errors.Is(p.failure, errCutLost) {
				return nil, p.failure
			}
		}
	}
	if b.coordinator != nil {
		point(transactionsLog).rows = b.coordinator.closingRows
	}
	for _, name := range found {
		if _, _, isPartition := layout.Partition(name); !isPartition || filepath.Base(name) != name {
			names = append(names, name)
		} else if partitions[name] == nil {
			b.warn(fmt.Errorf("%s is not copied, since it is no partition of a topic in the catalog", name))
		}
	}
	return names, nil
}

// dropDeleted takes the topics that have been deleted since the cut out of the copy.
func (b *broker) dropDeleted(cut map[string]*cutPoint) error {
	deleted := make(map[*topic]bool)
	var rows [][]record.Record
	for _, name := range slices.Sorted(maps.Keys(b.topics)) {
		t := b.topics[name]
		lost, err := b.catalog.hasLost(b.ctx, t)
		if err != nil {
			return err
		}
		if lost {
			deleted[t] = true
			rows = append(rows, deletionOf(name))
		}
	}
	for _, p := range cut {
		p.isGone = p.isGone || deleted[p.topic]
	}
	cut[catalogLog].rows = func(context.Context) ([][]record.Record, error) { return rows, nil }
	return nil
}

// upkeepOf tells the batches that a broker adds to the log of that name by merely starting,
// when it finishes what was under way.
func upkeepOf(name string) func(record.Batch) bool {
	has := func(b record.Batch, matches func(*record.View) bool) bool {
		var d record.Decoder
		_ = d.Reset(b) // it then has no records
		for v := d.Next(); v != nil; v = d.Next() {
			if matches(v) {
				return true
			}
		}
		return false
	}
	return func(b record.Batch) bool {
		switch name {
		case transactionsLog:
			return true
		case offsetsLog:
			// Only an offset's key names a topic. The rows of members change when their sessions end.
			return has(b, func(v *record.View) bool { return v.Value == nil || !strings.Contains(string(v.Key), `,"topic":`) })
		case catalogLog:
			return !has(b, func(v *record.View) bool { return strings.HasPrefix(string(v.Key), topicKey) && v.Value != nil })
		}
		return false
	}
}
