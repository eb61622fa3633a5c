package log

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/segment"
)

// maxResumedBytes is the size up to which a writable open checks a cleanly
// closed last segment and goes on with it. A larger one stays sealed, so that
// opening takes no longer the more the log holds.
const maxResumedBytes = 32 << 20

// A loader turns a directory into segments, producers and epochs. It writes
// nothing: it notes what recovery would have to do.
//
//	After a segment's batches     Strake's directory   Kafka's
//	the next segment follows on   intact               intact
//	a gap, up to GapsBelow        intact               intact
//	anything else below Durable   corruption           corruption if batches follow
//	anything else                 a torn write         a torn write
type loader struct {
	*core
	ctx      context.Context
	readOnly bool
	status   // which it corrects as it goes
	onDisk   state.Stored

	names     *listing
	lastData  int64 // in Kafka's directory, the base of the last segment that is not empty
	summaries *state.Summaries
	sealed    map[int64]*state.Entry // of a scanned segment, only if it held when closed
	copies    *catalog

	segments  []*segment.Segment
	tail      *segment.Tail // of the last segment, unless that stays sealed
	unsealed  []*sealing    // the other segments that were scanned
	end       int64
	lastBatch int64 // the offset at which the last scanned batch begins
	replay    *replay
	loose     int64 // the snapshot inside the last segment that recovery keeps, or -1
	// insecureFrom is the base of the first segment that there was no room to write again, or -1.
	insecureFrom int64

	epochs     epoch.History // of the scanned batches, until loadEpochs
	maxEpoch   int32
	epochsHash int64
	topicID    [16]byte
	recovery   Recovery
}

func load(ctx context.Context, c *core, s status, readOnly bool) (*loader, error) {
	l := &loader{core: c, ctx: ctx, readOnly: readOnly, status: s, onDisk: s.Stored}
	if err := inOrder(l.listFiles, l.loadRemote, l.loadSegments, l.loadProducers, l.loadEpochs, l.loadTopicID); err != nil {
		l.abandon()
		return nil, err
	}
	for _, s := range l.segments {
		l.recovery.Damage = append(l.recovery.Damage, s.Damage()...)
	}
	if damage := l.replay.damage; damage != nil && len(l.recovery.Damage) == 0 {
		l.recovery.Damage = append(l.recovery.Damage, damage)
	}
	l.recovery.Warnings = slices.Concat(l.warnings, l.replay.warnings)
	return l, nil
}

func (l *loader) abandon() {
	retire(l.segments...)
	if l.tail != nil {
		l.tail.Close()
	}
}

func (l *loader) listFiles() (err error) {
	if l.names, err = list(l.files); err != nil {
		return err
	}
	if err = l.names.resolve(l.ctx, l.files, &l.status); err != nil {
		return err
	}
	if l.owned {
		l.summaries, l.sealed, err = state.ReadSummaries(l.files, layout.SummariesFile)
	} else {
		err = l.surveyKafka()
	}
	l.replay = newReplay(l.files, l.names.snapshots, l.highWatermark(l.options.Load().Mode))
	return err
}

// surveyKafka takes from the files what Strake's facts would have said.
func (l *loader) surveyKafka() error {
	l.summaries = state.NoSummaries(l.files, layout.SummariesFile)
	l.names.leftovers = append(l.names.leftovers, layout.SummariesFile, layout.RemoteFile)
	l.names.leftovers, l.names.starts = append(l.names.leftovers, l.names.starts...), nil
	if l.LocalStart = l.LogStart; len(l.names.bases) > 0 {
		l.LocalStart = l.names.bases[0]
		l.LogStart = max(l.LogStart, l.LocalStart)
	} else if l.readOnly {
		return noLogIn(l.files.Path)
	}
	for _, base := range slices.Backward(l.names.bases) {
		info, err := l.files.Stat(l.names.logName(base))
		if l.lastData = base; err != nil || info.Size > 0 {
			return err
		}
	}
	return nil
}

func noLogIn(path string) error { return fmt.Errorf("%w: %s holds no segment", ErrNotLog, path) }

func (l *loader) loadSegments() (err error) {
	l.end = l.LocalStart
	due := l.end // the base that the next segment should have
	for i, base := range l.names.bases {
		if base > l.visibleEnd() {
			break
		}
		if base > due {
			if !l.owned || due >= l.Durable {
				return l.tearOff(l.names.bases[i:])
			}
			l.add(l.dir.Missing(due, base))
		}
		next := int64(math.MaxInt64)
		if i+1 < len(l.names.bases) {
			next = l.names.bases[i+1]
		}
		if l.readOnly && base < l.lastData {
			due, err = l.openUnread(base, next)
		} else if due, err = l.openSealed(base, next); due < 0 && err == nil {
			due, err = l.scan(base, next)
		}
		if err != nil {
			return err
		}
	}
	if l.owned && l.end < l.Durable {
		l.add(l.dir.Missing(l.end, l.Durable))
	}
	return nil
}

// add appends a segment, which makes the one before it complete.
func (l *loader) add(s *segment.Segment) {
	if l.tail != nil {
		if !l.readOnly {
			l.unsealed = append(l.unsealed, newSealing(l.tail.Segment(), s.Base(), l.replay.producers))
		}
		l.tail.Close()
		l.tail = nil
	}
	if n := len(l.segments); n > 0 && l.segments[n-1].Base() == s.Base() { // it was emptied, and s is what it lost
		l.segments[n-1].Retire()
		l.segments = l.segments[:n-1]
	}
	if s.Base() > l.end {
		l.GapsBelow = max(l.GapsBelow, s.Base())
	}
	l.segments = append(l.segments, s)
	summary, _ := s.Summary()
	l.end = summary.End
}

func (l *loader) rules(next int64) segment.Rules {
	return segment.Rules{Next: next, GapsBelow: l.GapsBelow, Durable: l.Durable, MinEpoch: epoch.None, MaxEpoch: int32(l.Epoch)}
}

// openUnread leaves a segment unread until its first use. Only a reader of
// Kafka's directory can afford that: nothing there tells of a missing one anyway.
func (l *loader) openUnread(base, next int64) (due int64, err error) {
	s, err := l.dir.Open(l.names.logName(base), nil, l.rules(next))
	if err == nil {
		l.add(s)
	}
	return next, err
}

// openSealed returns -1 if the segment must be scanned.
func (l *loader) openSealed(base, next int64) (due int64, err error) {
	summary := l.sealed[base]
	delete(l.sealed, base)
	if summary == nil || summary.Next > next || l.names.files[base]&(hasIndex|hasSwap) != hasIndex {
		return -1, nil
	}
	s, err := l.dir.Open(l.names.logName(base), &summary.Summary, l.rules(next))
	if err != nil {
		return -1, err
	}
	if _, known := s.Summary(); !known {
		return -1, nil
	}
	// It was synced before it was summarised, whatever the facts remember.
	l.Durable, l.Epoch = max(l.Durable, summary.End), max(l.Epoch, int64(summary.MaxEpoch))
	if summary.Rules().GapsBelow > base {
		l.GapsBelow = max(l.GapsBelow, summary.End)
	}
	resumed := next == math.MaxInt64 && summary.Size <= maxResumedBytes
	unfitForKafka := l.names.files[base]&hasTimeIndex == 0 // which would not notice
	if !l.readOnly && len(s.Damage()) == 0 && (resumed || unfitForKafka) {
		l.sealed[base] = summary
		return -1, nil
	}
	l.add(s)
	return summary.Next, nil
}

// scan reads every batch of a segment.
func (l *loader) scan(base, next int64) (due int64, err error) {
	tail, err := l.dir.OpenTail(l.names.logName(base))
	if err != nil {
		return 0, err
	}
	l.add(tail.Segment())
	l.tail = tail
	if err := l.replay.reach(l.ctx, l.segments, base); err != nil {
		return 0, err
	}
	if n := len(l.unsealed); n > 0 && l.unsealed[n-1].next == base {
		// A snapshot found on the way must not give way to one that knows less.
		l.unsealed[n-1] = newSealing(l.unsealed[n-1].segment, base, l.replay.producers)
	}
	rules, summary := l.rules(next), l.sealed[base]
	if summary != nil {
		rules.MinEpoch, rules.MaxEpoch = summary.MinEpoch, summary.MaxEpoch
	}
	l.replay.producers.SetAppendTime(l.lastAppendTo(tail.Segment(), summary))
	if err := tail.Read(l.ctx, rules, l.visibleEnd(), l.replay.producers, l.noteBatch); err != nil {
		return 0, err
	}
	if summary != nil {
		tail.Compare(&summary.Summary)
	}
	due, err = l.judgeRest(next)
	found, _ := tail.Segment().Summary()
	l.end, l.replay.offset = found.End, found.End
	return due, err
}

// lastAppendTo returns a time no earlier than any append to a segment. Mapped stores
// seldom move a file's time, so a writer that was killed knew better.
func (l *loader) lastAppendTo(s *segment.Segment, sealed *state.Entry) int64 {
	file, _ := s.Summary()
	now := l.options.Load().now()
	switch {
	case sealed != nil:
		return sealed.ModTime
	case !l.owned:
		return min(file.ModTime, now)
	}
	return min(max(cmp.Or(l.announcement.AppendedAt, now), file.ModTime), now)
}

// judgeRest decides what the bytes and offsets after the tail's batches are.
func (l *loader) judgeRest(next int64) (due int64, err error) {
	found, _ := l.tail.Segment().Summary()
	if found.End >= l.visibleEnd() {
		return found.End, nil
	}
	rest, err := l.tail.Rest()
	if err != nil {
		return 0, err
	}
	last, summary := next == math.MaxInt64, l.sealed[found.Base]
	promised := found.End < min(l.Durable, next)
	if !l.owned {
		promised = rest.Length > 0 && found.Base < l.lastData
	}
	switch {
	case summary != nil && found.End == summary.End:
		return summary.Next, nil
	case summary == nil && rest.Length == 0 && !last && next <= l.GapsBelow:
		return next, nil
	case promised && last:
		l.tail.Lose(rest, l.Durable)
	case promised:
		l.tail.Lose(rest, next)
		return next, nil
	case rest.Length > 0:
		l.tear(rest)
	}
	return found.End, nil
}

func (l *loader) tear(rest *CorruptionError) {
	l.recovery.Torn = append(l.recovery.Torn, TornWrite{Path: rest.Path, Position: rest.Position, Length: rest.Length, Offset: rest.Offset})
}

// tearOff drops segments that outlived the unsynced batches before them.
func (l *loader) tearOff(bases []int64) error {
	for _, base := range bases {
		tail, err := l.dir.OpenTail(l.names.logName(base))
		if err != nil {
			return err
		}
		var rest *CorruptionError
		if err = tail.Read(l.ctx, l.rules(math.MaxInt64), base, nil, nil); err == nil {
			rest, err = tail.Rest()
		}
		tail.Segment().Retire()
		tail.Close()
		if err != nil {
			return err
		}
		if rest.Length > 0 {
			l.tear(rest)
		}
		l.names.discard(base, everything)
	}
	return nil
}

func (l *loader) loadProducers() error {
	err := l.replay.reach(l.ctx, l.segments, l.end)
	expireProducers(l.replay.producers, l.options.Load())
	return err
}

func (l *loader) loadTopicID() error {
	data, err := l.files.ReadFile(layout.TopicIDFile)
	if err != nil {
		return ignoreMissing(err)
	}
	if l.topicID, err = checkpoint.ParseTopicID(data); err != nil {
		l.warnings = append(l.warnings, fileDamage(l.files.Join(layout.TopicIDFile), 0, err.Error()))
	}
	if wanted := l.options.Load().TopicID; wanted != [16]byte{} && l.topicID != [16]byte{} && wanted != l.topicID {
		return fmt.Errorf("%w: TopicID is %x, and %s belongs to topic %x", ErrInvalidOptions, wanted, l.files.Path, l.topicID)
	}
	return nil
}

// contents returns what was loaded, as readers are to see it.
func (l *loader) contents() *contents {
	c := newContents()
	for _, s := range l.segments {
		c.push(s)
	}
	if len(l.segments) == 0 {
		c.push(l.dir.Missing(l.end, l.end))
	}
	c.epochs, c.localStart, c.tieredEnd, c.storeURL = l.epochs, l.LocalStart, l.TieredEnd, l.StoreURL
	c.replicated, c.topicID = l.Mode == state.Replicated, l.topicID
	if len(l.recovery.Damage) > 0 {
		c.damage = l.recovery.Damage[0]
	}
	return c
}
