package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/strake/strake/log/internal/logcopy"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// The phases of a transaction that matter here.
const (
	ongoing    = "ongoing"
	committing = "committing"
	aborting   = "aborting"
	committed  = "committed"
	aborted    = "aborted"
)

type producer struct {
	ID    int64 `json:"id"`
	Epoch int16 `json:"epoch"`
}

// A txnRow is the state of a transactional id. It never changes.
type txnRow struct {
	Producer   producer      `json:"producer"`
	Previous   *producer     `json:"previous,omitempty"`
	Timeout    time.Duration `json:"timeout_ns,omitempty"`
	Phase      string        `json:"phase,omitempty"`
	Since      time.Time     `json:"since,omitzero"`
	Bumped     bool          `json:"bumped,omitempty"`
	Partitions []struct {
		Topic string `json:"topic"`
		Index int32  `json:"partition"`
	} `json:"partitions,omitempty"`
	Groups []string `json:"groups,omitempty"`
}

func (r *txnRow) isDecided() bool { return r != nil && (r.Phase == committing || r.Phase == aborting) }

// A decision is one whose marker in a partition lies after that one's sample, or may.
type decision struct {
	producer int64
	commit   bool
	// at is its time in milliseconds, which no marker of it precedes.
	at int64
	// wasUnderWay says that it had been made by the time of the sample.
	wasUnderWay bool
}

// A coordinator follows the log of the broker's. That gets a transaction's decision, then each
// partition one marker, and then the log a note, all before the producer's next transaction.
// A decision has the producer id of its markers, whichever epoch they carry. A new id comes with the note.
type coordinator struct {
	table
	probe *probe
	rows  map[string]*txnRow
	// underWay has the partitions of the decisions that lack their note, by transactional id.
	underWay map[string]map[string]decision
	// due has each partition's decisions from its sample up to the cut, in order.
	due        map[string][]decision
	isTracking bool
	atCut      map[string]*txnRow
}

func newCoordinator(p *probe) *coordinator {
	return &coordinator{table: table{source: p.open}, probe: p, rows: make(map[string]*txnRow), underWay: make(map[string]map[string]decision)}
}

func (c *coordinator) apply(v *record.View) error {
	var id string
	var row *txnRow
	if v.Value != nil {
		row = new(txnRow)
		if err := decodeRow(v.Value, row); err != nil {
			return err
		}
	}
	if err := json.Unmarshal(v.Key, &id); err != nil {
		return err
	}
	before := c.rows[id]
	c.rows[id] = row
	if row == nil {
		delete(c.rows, id)
	}
	if !row.isDecided() {
		delete(c.underWay, id)
		return nil
	}
	isRepeated := before.isDecided() && before.Since.Equal(row.Since)
	c.underWay[id] = make(map[string]decision, len(row.Partitions))
	for _, p := range row.Partitions {
		name, d := partitionName(p.Topic, p.Index), decision{producer: row.Producer.ID, commit: row.Phase == committing, at: row.Since.UnixMilli()}
		c.underWay[id][name] = d
		if c.isTracking && !isRepeated {
			c.due[name] = append(c.due[name], d)
		}
	}
	return nil
}

// catchUp decodes only the last row of each id, since the log is mostly rows that later ones replace.
func (c *coordinator) catchUp(ctx context.Context) error {
	latest := make(map[string][]byte)
	err := c.readTo(ctx, math.MaxInt64, func(v *record.View) error {
		latest[string(v.Key)] = slices.Clone(v.Value)
		return nil
	})
	for key, value := range latest {
		if applyErr := c.apply(&record.View{Key: []byte(key), Value: value}); applyErr != nil {
			return fmt.Errorf("reading %s: the row of %s: %w", c.source.Dir.Path, key, applyErr)
		}
	}
	return err
}

// beginTracking comes before the partitions are listed, so a new one has all its decisions due.
func (c *coordinator) beginTracking(ctx context.Context) error {
	c.isTracking = false
	err := c.catchUp(ctx)
	c.isTracking, c.hasSkipped, c.due = true, false, make(map[string][]decision)
	return err
}

// restart forgets a partition's decisions that were carried out when the log ended at an offset.
func (c *coordinator) restart(ctx context.Context, partition string, at int64) error {
	if err := c.readTo(ctx, at, c.apply); err != nil {
		return err
	}
	delete(c.due, partition)
	for _, partitions := range c.underWay {
		if d, isListed := partitions[partition]; isListed {
			d.wasUnderWay = true
			c.due[partition] = append(c.due[partition], d)
		}
	}
	return nil
}

// endTracking makes the instant at which the log ended at an offset the cut.
func (c *coordinator) endTracking(ctx context.Context, at int64) error {
	if err := c.readTo(ctx, at, c.apply); err != nil {
		return err
	}
	c.isTracking, c.atCut = false, maps.Clone(c.rows)
	if c.hasSkipped {
		return fmt.Errorf("%s: %w", c.source.Dir.Path, errCutLost)
	}
	return nil
}

// sampleBeside returns the values of up to two counters that only rise, and the log's end at an
// instant when they had them. It takes turns until one side has stood still around the other.
func (c *coordinator) sampleBeside(counters ...func() (int64, error)) (values [2]int64, at int64, err error) {
	const attempts = 100_000
	values, at = [2]int64{-1, -1}, -1
	for range attempts {
		end, err := c.probe.end()
		if err != nil || end == at {
			return values, at, err
		}
		before := values
		at = end
		for i, read := range counters {
			if values[i], err = read(); err != nil {
				return values, at, err
			}
		}
		if values == before {
			return values, at, nil
		}
	}
	return values, at, fmt.Errorf("%s: %w", c.source.Dir.Path, errCutLost)
}

// resolve passes the markers of the decisions that a partition has due.
func (c *coordinator) resolve(d *directory, partition string, p *cutPoint) error {
	p.isCoordinated, p.coordinatedFrom = true, p.from
	due := c.due[partition]
	if len(due) == 0 {
		return nil
	}
	source, err := d.Open(d.source.Join(partition))
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }() // it is only read
	err = source.Retry(d.ctx, func(m *logcopy.Moment) error {
		if p.from < m.LogStart || p.from > m.LogEnd {
			return errCutLost
		}
		producers, err := m.ProducersAt(d.ctx, p.from, math.MaxInt64)
		if err != nil {
			return err
		}
		count := newCount(due, producers, p.from)
		if err := m.Walk(d.ctx, p.from, count.visit); err != nil {
			return err
		}
		p.coordinatedFrom, p.owed = count.next, count.owed()
		return nil
	})
	if errors.Is(err, errCutLost) {
		return fmt.Errorf("%s: %w", source.Dir.Path, err)
	}
	return err
}

// A count matches a partition's markers with its decisions, producer by producer.
type count struct {
	due       map[int64][]decision // has no empty list
	producers *txn.State
	next      int64
	// inDoubt has the producers whose decision was under way, with nothing open. Its marker had
	// been written, or else ends nothing.
	inDoubt map[int64]bool
}

func newCount(due []decision, producers *txn.State, from int64) *count {
	c := &count{due: make(map[int64][]decision), producers: producers, next: from, inDoubt: make(map[int64]bool)}
	for _, d := range due {
		if d.wasUnderWay && !c.isOpen(d.producer) {
			c.inDoubt[d.producer] = true
		} else {
			c.due[d.producer] = append(c.due[d.producer], d)
		}
	}
	return c
}

func (c *count) isOpen(id int64) bool {
	p, known := c.producers.Producer(id)
	return known && p.TxnFirstOffset >= 0
}

// visit stops at the first commit of a later decision, or once nothing is due.
func (c *count) visit(b record.Batch) (more bool, err error) {
	if len(c.due) == 0 {
		return false, nil
	}
	marker, isMarker, _ := b.Marker()                           // one that does not parse ends nothing
	if b.BaseOffset() != c.next || b.IsControl() && !isMarker { // compaction may have taken one
		return false, errCutLost
	}
	if id := marker.ProducerID; isMarker && id < txn.FirstLocalID {
		// One that ends nothing may be left from an earlier decision, or repeat its marker.
		switch due, isOpen := c.due[id], c.isOpen(id); {
		case len(due) == 0 && isOpen && marker.Commit:
			return false, nil
		case len(due) == 0, !isOpen && b.MaxTimestamp() < due[0].at:
		case !isOpen && b.MaxTimestamp() == due[0].at && c.inDoubt[id], marker.Commit != due[0].commit:
			return false, errCutLost
		case len(due) == 1:
			delete(c.due, id)
		default:
			c.due[id] = due[1:]
		}
		delete(c.inDoubt, id)
	}
	c.producers.Apply(b)
	c.next = b.LastOffset() + 1
	return true, nil
}

// owed returns the producers whose commit has yet to get its marker.
func (c *count) owed() (ids []int64) {
	for id, due := range c.due {
		if due[0].commit {
			ids = append(ids, id)
		}
	}
	return ids
}

// closingRows make the log, which is copied after all others and so knows their producers, agree
// with the cut. A producer that has gone on since is fenced, as if its transaction had timed out.
// What is left for the broker is to end the transaction in its groups.
func (c *coordinator) closingRows(ctx context.Context) (rows [][]record.Record, err error) {
	if err := c.catchUp(ctx); err != nil {
		return nil, err
	}
	for _, id := range slices.Sorted(maps.Keys(c.rows)) {
		latest, was := c.rows[id], c.atCut[id]
		if id == "" || latest == was && was.Phase != ongoing { // the first has the ids that are reserved
			continue
		}
		row := txnRow{Producer: latest.Producer, Previous: &latest.Producer, Timeout: latest.Timeout, Phase: aborted, Since: latest.Since}
		row.Producer.Epoch = min(row.Producer.Epoch, math.MaxInt16-1) + 1
		switch {
		case was == nil:
		case len(was.Groups) > 0 && was.Phase == committing:
			row.Phase, row.Groups = committing, was.Groups
		case len(was.Groups) > 0:
			row.Phase, row.Groups = aborting, was.Groups
		case was.Phase == committing:
			row.Phase = committed
		}
		// The broker takes a request from Previous for a retry of an ending that is Bumped. That lets the
		// producer abort. But its commit is of a transaction that the copy lacks, and must not succeed.
		row.Bumped = (row.Phase == aborting || row.Phase == aborted) && row.Producer.Epoch < math.MaxInt16
		key, _ := json.Marshal(id) // it cannot fail
		value, err := json.Marshal(row)
		if err != nil {
			return nil, err
		}
		rows = append(rows, []record.Record{{Key: key, Value: value}})
	}
	return rows, nil
}
