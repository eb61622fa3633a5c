//go:build kafka

package interop

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/strake/strake/record"
)

// This file holds the deliberate differences of docs/compatibility.md that a
// history can meet. Some are mirrored, by asking Kafka for what Strake does.
// For the others Strake's answer is worked out from the batches that Kafka
// stored, and no other answer passes. Producer state is in reloaded_test.go.

func (r *run) listed(difference string) bool {
	r.tally["listed: "+difference]++
	return true
}

// truncate mirrors that Strake resets the log below its start, and opens a
// segment where a cut leaves the log end above the last batch.
func (r *run) truncate(to int64) error {
	r.note("truncate offset=%d", to)
	r.tally["truncate"]++
	o := r.state.Offsets
	if to < o.LogEnd {
		r.reloaded, r.reloadedAt = true, to
		r.sent = slices.DeleteFunc(r.sent, func(s sentBatch) bool { return s.where.LastOffset >= to })
	}
	mirror := []string{"truncate"}
	switch {
	case to < o.LogStart:
		mirror = []string{"reset"}
	case to < o.LogEnd && !r.isBoundary(to):
		mirror = append(mirror, "roll")
	}
	err := r.tell(&r.strake, "truncate", args{Offset: to})
	for _, op := range append(mirror, "expireProducers") {
		err = errors.Join(err, r.tell(&r.kafka, op, args{Offset: to}))
	}
	if to < o.LogStart {
		r.written = nil
		return err
	}
	// Until its high watermark is next set, Kafka takes the transactions that it has
	// just replayed to be unreplicated.
	return errors.Join(err, r.tell(&r.kafka, "setHighWatermark", args{Offset: o.HighWatermark}))
}

// isBoundary reports whether a segment begins at offset, or a batch ends just before it.
func (r *run) isBoundary(offset int64) bool {
	return slices.ContainsFunc(r.state.Segments, func(s segmentState) bool { return s.Base == offset }) ||
		slices.ContainsFunc(r.stored, func(b record.Batch) bool { return b.LastOffset()+1 == offset })
}

// deleteBefore mirrors that Strake frees whole segments at once, the last included.
func (r *run) deleteBefore(offset int64) error {
	accepted, err := r.do("deleteBefore", args{Offset: offset})
	if !accepted || offset <= r.state.Offsets.LogStart {
		return err
	}
	if offset == r.state.Offsets.LogEnd {
		err = r.tell(&r.kafka, "roll", args{})
	}
	return errors.Join(err, r.tell(&r.kafka, "freeSegments", args{}))
}

// expireProducers comes before every step. Kafka looks for idle producers every
// ten minutes and Strake at every roll, so neither is left any to find.
func (r *run) expireProducers() error {
	if !slices.ContainsFunc(r.state.Producers, func(p producerState) bool { return p.TxnFirstOffset < 0 && p.LastTimestamp <= r.idleSince() }) {
		return nil
	}
	return inOrder(r.clean, r.compareState)
}

// clean keeps Strake from compacting when nothing is dirty. It would drop expired
// tombstones and markers, which in Kafka wait for the next dirty segment.
func (r *run) clean() error {
	r.note("clean")
	r.tally["clean"]++
	for _, s := range r.state.Segments {
		// The time of Kafka's file stands in for timestamps, and ignores the set clock.
		if s.Undated != 0 {
			if err := r.tell(&r.kafka, "touch", args{Offset: s.Base, Timestamp: s.Undated}); err != nil {
				return err
			}
		}
	}
	compacted, err := ask[bool](r, &r.kafka, "clean", args{})
	switch {
	case err != nil || compacted.Refusal != "":
		return fmt.Errorf("clean failed in Kafka: %s %w", compacted.Refusal, err)
	case !compacted.Result:
		return r.tell(&r.strake, "cleanWithoutCompacting", args{})
	}
	r.tally["clean that compacted"]++
	return r.tell(&r.strake, "clean", args{})
}

// wroteNothing mirrors that Kafka rolls for a batch before it finds out that the
// batch is a duplicate, or does not fit its producer's state.
func (r *run) wroteNothing() error {
	after, err := ask[state](r, &r.kafka, "state", args{})
	if err != nil || len(after.Result.Segments) == len(r.state.Segments) {
		return err
	}
	r.listed("an append that writes nothing does not roll")
	return r.tell(&r.strake, "roll", args{})
}

// windowSurvived accepts that Strake knows a retry which Kafka forgot when it
// reloaded its producers: one of the last five batches of the producer's epoch.
func (r *run) windowSurvived(retry record.Batch, kafka, strake outcome[appended]) bool {
	const window = 5
	if kafka.Refusal != "OutOfOrderSequenceException" || strake.Refusal != "" || strake.Result.FirstOffset >= r.reloadedAt {
		return false
	}
	later := 0
	for _, b := range r.written {
		if b.ProducerID() == retry.ProducerID() && !b.IsControl() && b.BaseOffset() > strake.Result.LastOffset {
			later++
		}
	}
	written := slices.ContainsFunc(r.sent, func(s sentBatch) bool {
		return s.where.FirstOffset == strake.Result.FirstOffset && s.where.LastOffset == strake.Result.LastOffset &&
			s.batch.ProducerID() == retry.ProducerID() && s.batch.ProducerEpoch() == retry.ProducerEpoch() &&
			s.batch.BaseSequence() == retry.BaseSequence()
	})
	return written && later < window && r.listed("the duplicate window survives a reload")
}

// expiredBatchForgotten accepts a batch that Kafka, after a reload, takes for a
// retry of one that its producer wrote before it expired and started over.
// Strake appends it, or answers with where it has been written since.
func (r *run) expiredBatchForgotten(b record.Batch, kafka appended, strake outcome[appended]) bool {
	writtenSince := strake.Result.FirstOffset > kafka.FirstOffset && slices.ContainsFunc(r.sent, func(s sentBatch) bool {
		return s.where == strake.Result && slices.Equal(s.batch, b)
	})
	return strake.Refusal == "" && (strake.Result.FirstOffset == r.state.Offsets.LogEnd || writtenSince) && kafka.FirstOffset < r.reloadedAt &&
		slices.ContainsFunc(r.written, func(b record.Batch) bool {
			return b.BaseOffset() == kafka.FirstOffset && b.MaxTimestamp() <= r.idleSince()
		}) && r.listed("a batch from before an expiry has no duplicates")
}

// appendTimeSurvived accepts the original's time for a duplicate, where Kafka
// after a reload gives that of the producer's last marker.
func (r *run) appendTimeSurvived(kafka, strake outcome[appended]) bool {
	kafka.Result.LogAppendTime = strake.Result.LogAppendTime
	return kafka == strake && strake.Result.FirstOffset < r.reloadedAt &&
		slices.ContainsFunc(r.sent, func(s sentBatch) bool { return s.where == strake.Result }) &&
		r.listed("a duplicate keeps its append time")
}

// startAfresh empties both logs where they end, after which they agree again.
func (r *run) startAfresh() error { return r.resetAt(r.state.Offsets.LogEnd) }

// unreplicatedTransactionSurvived accepts a last stable offset that Strake holds
// back for a transaction whose marker is not below the high watermark, and which
// Kafka forgot when it reloaded its producers.
func (r *run) unreplicatedTransactionSurvived(kafka, strake offsets) bool {
	want := kafka
	began := map[int64]int64{}
	for _, b := range r.written {
		first, open := began[b.ProducerID()]
		switch {
		case b.IsControl():
			if open && b.BaseOffset() >= kafka.HighWatermark && b.BaseOffset() < r.reloadedAt {
				want.LastStable = min(want.LastStable, max(first, kafka.LogStart))
			}
			delete(began, b.ProducerID())
		case b.IsTransactional() && !open:
			began[b.ProducerID()] = b.BaseOffset()
		}
	}
	return strake == want && r.listed("an unreplicated transaction survives a reload")
}

// lastStableStayed accepts a last stable offset at the log start or the start of
// a transaction, inside a batch or a gap, where Kafka moves its own to a batch's base.
func (r *run) lastStableStayed(kafka, strake offsets) bool {
	want := kafka
	want.LastStable = strake.LastStable
	rounded := kafka.LogEnd
	if i := slices.IndexFunc(r.stored, func(b record.Batch) bool { return b.LastOffset() >= want.LastStable }); i >= 0 {
		rounded = r.stored[i].BaseOffset()
	}
	explained := want.LastStable == kafka.LogStart || slices.ContainsFunc(r.written, func(b record.Batch) bool {
		return b.IsTransactional() && b.BaseOffset() == want.LastStable
	})
	return kafka != strake && strake == want && explained && kafka.LastStable == min(rounded, kafka.HighWatermark) &&
		r.listed("a watermark inside a batch stays where it is")
}

// compactedBelowStart accepts segments that differ only below the log start,
// where Kafka's cleaner does not know which transactions were aborted. It counts
// their records towards the producer's next commit, whose marker then gets no
// delete horizon, or outlives the one that it has.
func (r *run) compactedBelowStart(kafka, strake []record.Batch) bool {
	kafka = slices.DeleteFunc(slices.Clone(kafka), func(k record.Batch) bool {
		m, isMarker, _ := k.Marker()
		horizon, dated := k.DeleteHorizon()
		return isMarker && m.Commit && dated && horizon <= r.now && r.abortedBelowStart(m.ProducerID) &&
			!slices.ContainsFunc(strake, func(s record.Batch) bool { return s.BaseOffset() == k.BaseOffset() })
	})
	readable := func(batches []record.Batch) []record.Batch {
		return slices.DeleteFunc(slices.Clone(batches), func(b record.Batch) bool { return b.LastOffset() < r.state.Offsets.LogStart })
	}
	alike := func(k, s record.Batch) bool {
		if sameBatches([]record.Batch{k}, []record.Batch{s}, r.settings.recompressed) {
			return true
		}
		want, isMarker, _ := k.Marker()
		got, _, _ := s.Marker()
		return isMarker && want.Commit && want == got && k.BaseOffset() == s.BaseOffset() && r.abortedBelowStart(want.ProducerID)
	}
	return r.settings.compact && slices.EqualFunc(readable(kafka), readable(strake), alike) &&
		r.listed("compaction drops aborted records below the log start")
}

// expiredAFutureFile accepts that Strake's retention has passed a segment at which
// Kafka's stops, because it has no timestamps and its file's time is far ahead. Files
// that Kafka has written have the real time, and the set clock is years behind.
func (r *run) expiredAFutureFile(before, kafka, strake state) bool {
	stop := kafka.Segments[0].Base
	i := slices.IndexFunc(before.Segments, func(s segmentState) bool { return s.Base == stop })
	return i >= 0 && before.Segments[i].Undated > r.now+time.Hour.Milliseconds() && strake.Segments[0].Base > stop &&
		r.listed("a file's time in the future does not hold retention back")
}

func (r *run) abortedBelowStart(id int64) bool {
	return slices.ContainsFunc(r.written, func(b record.Batch) bool {
		m, isMarker, _ := b.Marker()
		return isMarker && !m.Commit && m.ProducerID == id && b.BaseOffset() < r.state.Offsets.LogStart
	})
}

// hideTheSame accepts aborted lists that differ only in batches which are gone.
// Strake indexes a truncated segment, or a directory of Kafka's, from the batches
// that it finds there.
func (r *run) hideTheSame(kafka, strake []aborted, fetched []record.Batch) bool {
	left := func(list []aborted) (rest []aborted) {
		for _, a := range list {
			i := slices.IndexFunc(r.stored, func(b record.Batch) bool {
				return b.ProducerID() == a.ProducerID && b.BaseOffset() >= a.FirstOffset
			})
			if i >= 0 && !r.stored[i].IsControl() {
				rest = append(rest, aborted{a.ProducerID, r.stored[i].BaseOffset()})
			}
		}
		return withoutExtras(rest, fetched)
	}
	return slices.Equal(left(kafka), left(strake)) && r.listed("an aborted transaction begins at its first batch that is left")
}

// noGreatestTimestamp accepts no answer where Kafka's is a record without a timestamp.
func (r *run) noGreatestTimestamp(a args, kafka, strake outcome[found]) bool {
	return a.Timestamp == maxTimestamp && kafka.Result.Timestamp == record.NoTimestamp && strake.Result == notFound &&
		r.listed("a log without timestamps has no greatest")
}

// searchWentOn accepts the first record at or after a time where Kafka, having
// searched one segment, finds none.
func (r *run) searchWentOn(a args, kafka, strake outcome[found]) bool {
	if a.Timestamp < 0 || kafka.Result != notFound {
		return false
	}
	for _, b := range r.stored {
		records, _ := decode(b)
		for _, rec := range records {
			if rec.Offset >= r.state.Offsets.LogStart && rec.Timestamp.UnixMilli() >= a.Timestamp {
				return rec.Offset < r.state.Offsets.bound(a.Isolation) &&
					strake.Result == found{rec.Offset, rec.Timestamp.UnixMilli(), b.LeaderEpoch()} &&
					r.listed("a look-up by time goes on to later segments")
			}
		}
	}
	return false
}
