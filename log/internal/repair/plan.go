package repair

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// A doubt is a transaction that was open where a marker may have been lost.
type doubt struct {
	first  int64
	damage *segment.CorruptionError
}

// A planner reads a log for what a repair must take out.
type planner struct {
	*repair
	open   map[int64]int64 // the first offset of each open transaction, by producer
	doubts map[int64][]doubt
}

// plan leaves no losses if it fails.
func (r *repair) plan() error {
	if r.stateLost != nil {
		r.Warnings = append(r.Warnings, fmt.Errorf(
			"%w; the log now starts at its first local segment, stands alone and is not tiered, and may end early", r.stateLost))
	}
	// Verify does not get to the snapshots when the log's state is lost.
	var err error
	r.Rebuilt, err = addDamagedSnapshots(r.Rebuilt, r.dir, r.found.Names.Snapshots)
	if err == nil {
		err = r.findLosses()
	}
	if err != nil {
		r.losses = nil
	}
	return err
}

func (r *repair) findLosses() error {
	r.losses = make(map[*segment.Segment][]*Loss)
	p := &planner{repair: r, open: make(map[int64]int64), doubts: make(map[int64][]doubt)}
	for _, s := range r.found.Segments {
		if err := p.findDamage(s); err != nil {
			return err
		}
	}
	for _, s := range r.found.Segments {
		if err := p.findDoubtful(s); err != nil {
			return err
		}
		if losses := r.losses[s]; len(losses) > 0 && s.IsRemote() && !r.isSubstitute(s) {
			return fmt.Errorf("%w; a repair cannot change the store, so delete the log's records before offset %d",
				losses[0].Damage, r.nextBase(s))
		}
	}
	return nil
}

func (r *repair) nextBase(s *segment.Segment) int64 {
	if i := slices.Index(r.found.Segments, s); i+1 < len(r.found.Segments) {
		return r.found.Segments[i+1].Base()
	}
	return r.found.End
}

func (p *planner) findDamage(s *segment.Segment) error {
	path := s.Path()
	damage, err := s.Check(p.ctx, func(piece segment.Piece) {
		if piece.Batch == nil {
			p.lose(s, piece.Damage)
			return
		}
		if _, err := countRecords(p.decoder, piece.Batch); err != nil && !errors.Is(err, record.ErrTooLarge) {
			p.lose(s, malformedBatch(path, piece, err))
		} else {
			p.follow(piece.Batch)
		}
	})
	if err == nil && len(damage) > 0 && len(p.losses[s]) == 0 {
		p.stale = append(p.stale, s)
		p.Warnings = append(p.Warnings, fmt.Errorf("%w; which is unknown, so all were kept", damage[0]))
	}
	return err
}

func (p *planner) follow(b record.Batch) {
	id := b.ProducerID()
	if !b.IsTransactional() {
		return
	}
	if id >= txn.FirstLocalID { // used for one transaction only, so that had not ended
		delete(p.doubts, id)
	}
	if _, isOpen := p.open[id]; b.IsControl() && b.Count() > 0 {
		delete(p.open, id)
	} else if !isOpen && !b.IsControl() {
		p.open[id] = b.BaseOffset()
	}
}

func (p *planner) lose(s *segment.Segment, found *segment.CorruptionError) {
	damage := *found
	if damage.EndOffset < 0 {
		damage.EndOffset = max(p.nextBase(s), damage.Offset)
	}
	p.losses[s] = append(p.losses[s], &Loss{Damage: &damage, ProducerID: record.NoProducer})
	// One offset in other than a marker's bytes was no marker. Missing bytes, or
	// zeros at the end of a file, leave the length unknown.
	markerSize := int64(len(record.AppendMarker(nil, record.Marker{}, 0)))
	summary, _ := s.Summary()
	const horizonSlack = 9 // a compacted marker's longer timestamp
	bounded := found.EndOffset >= 0 && damage.Position+damage.Length < summary.Size && damage.EndOffset < summary.End
	if damage.EndOffset == damage.Offset ||
		bounded && damage.EndOffset == damage.Offset+1 && (damage.Length < markerSize || damage.Length > markerSize+horizonSlack) {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(p.open)) {
		p.doubts[id] = append(p.doubts[id], doubt{first: p.open[id], damage: &damage})
		if id < txn.FirstLocalID {
			delete(p.open, id)
		}
	}
}

func (p *planner) findDoubtful(s *segment.Segment) error {
	if summary, _ := s.Summary(); len(p.doubts) == 0 || !summary.HasProducers {
		return nil
	}
	path, damaged := s.Path(), p.losses[s]
	var last *Loss
	err := s.Scan(p.ctx, func(piece segment.Piece) bool {
		b := piece.Batch
		if b == nil || !b.IsTransactional() || b.IsControl() ||
			slices.ContainsFunc(damaged, func(l *Loss) bool { return l.Damage.Position == piece.Position }) {
			return true
		}
		doubts := p.doubts[b.ProducerID()]
		i := slices.IndexFunc(doubts, func(d doubt) bool { return b.BaseOffset() >= d.first && b.BaseOffset() < d.damage.Offset })
		if i < 0 {
			return true
		}
		if last == nil || last.ProducerID != b.ProducerID() || last.Damage.Position+last.Damage.Length != piece.Position {
			last = &Loss{ProducerID: b.ProducerID(), Damage: &segment.CorruptionError{
				Path: path, Position: piece.Position, Offset: b.BaseOffset(),
				Reason: fmt.Sprintf("the marker of this transaction may have been lost at offset %d", doubts[i].damage.Offset),
			}}
			p.losses[s] = append(p.losses[s], last)
			p.voidSnapshots = append(p.voidSnapshots, [2]int64{doubts[i].first, doubts[i].damage.Offset})
		}
		last.Damage.Length += int64(len(b))
		last.Damage.EndOffset = b.LastOffset() + 1
		return true
	})
	slices.SortStableFunc(p.losses[s], func(a, b *Loss) int { return cmp.Compare(a.Damage.Position, b.Damage.Position) })
	return err
}
