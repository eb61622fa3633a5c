//go:build kafka

package interop

import (
	"slices"

	"github.com/strake/strake/record"
)

// everydaySteps are what a broker does to a partition. Those that weigh 10 or
// more are in every history.
var everydaySteps = []stepKind{
	{50, produce},
	{8, produceOddly},
	{6, retry},
	{12, endTransaction},
	{3, endTransactionLate},
	{8, follow},
	{1, followOutOfOrder},
	{16, raiseHighWatermark},
	{2, changeLeader},
	{4, roll},
	{3, truncate},
	{1, reset},
	{2, deleteRecords},
	{10, clean},
	{3, restart},
	{12, fetch},
	{12, listOffset},
	{3, endOffsetForEpoch},
}

// lead starts a new epoch unless this replica already leads.
func (r *run) lead() error {
	if r.leading {
		return nil
	}
	r.epoch, r.leading = r.epoch+1, true
	return r.must("becomeLeader", args{Epoch: r.epoch})
}

func changeLeader(r *run, d dice) error {
	r.epoch, r.leading = r.epoch+pick[int32](d, 0, 2), false
	return r.lead()
}

func produce(r *run, d dice) error {
	return r.append(mustEncode(r.encoding(d, newProducers(r.state.Producers)), r.records(d)))
}

func produceOddly(r *run, d dice) error { return r.append(r.oddBatch(d)) }

// retry sends a batch again, which may have left its producer's window.
func retry(r *run, d dice) error {
	if len(r.sent) == 0 {
		return nil
	}
	return r.append(r.sent[max(0, len(r.sent)-1-d.IntN(pick(d, 3, 30)))].batch)
}

func (r *run) append(b record.Batch) error {
	if err := r.lead(); err != nil {
		return err
	}
	a := args{Batches: b, Epoch: r.epoch}
	kafka, strake, err := askBoth[appended](r, "append", a)
	r.note("append%v\n\t→ %+v", a, kafka)
	duplicate := kafka.Refusal == "" && kafka.Result.FirstOffset < r.state.Offsets.LogEnd
	if duplicate && !r.settings.logAppendTime() {
		kafka.Result.LogAppendTime = record.NoTimestamp // Kafka gives the original's own timestamp
	}
	switch {
	case err != nil:
		return err
	case duplicate && r.expiredBatchForgotten(b, kafka.Result, strake):
		return r.startAfresh()
	case kafka != strake && !r.windowSurvived(b, kafka, strake) && !r.appendTimeSurvived(kafka, strake):
		return differ("append", kafka, strake)
	case kafka.Refusal != "":
		return r.wroteNothing()
	case duplicate:
		r.tally["append answered as a duplicate"]++
		return r.wroteNothing()
	case b.ProducerID() != record.NoProducer:
		r.sent = append(r.sent, sentBatch{b, kafka.Result})
	}
	return nil
}

func endTransaction(r *run, d dice) error {
	return r.endTransaction(newProducers(r.state.Producers).marker(d))
}

// endTransactionLate writes a marker from a producer or coordinator that may be fenced.
func endTransactionLate(r *run, d dice) error {
	marker, bumped := newProducers(r.state.Producers).marker(d)
	if d.oneIn(2) {
		marker.ProducerEpoch = max(marker.ProducerEpoch-1, 0)
	} else {
		marker.CoordinatorEpoch = max(marker.CoordinatorEpoch-2, 0)
	}
	return r.endTransaction(marker, bumped)
}

func (r *run) endTransaction(marker record.Marker, bumped bool) error {
	if err := r.lead(); err != nil {
		return err
	}
	a := args{Marker: &marker, Bumped: bumped, Epoch: r.epoch}
	o, err := same[appended](r, "endTransaction", a)
	r.note("endTransaction%v → %+v", a, o)
	if err == nil && o.Refusal != "" {
		return r.wroteNothing()
	}
	return err
}

func follow(r *run, d dice) error {
	r.stepDown()
	data := join(r.leaderBatches(d))
	if len(data) > 0 && d.oneIn(5) {
		data = append(data, data[:pick(d, 5, 40)]...) // a fetch may end inside a batch
	}
	return r.replicate(data)
}

func followOutOfOrder(r *run, d dice) error {
	r.stepDown()
	batches := r.leaderBatches(d)
	switch {
	case len(batches) > 1:
		slices.Reverse(batches)
	case len(batches) == 1 && r.state.Offsets.LogEnd > r.state.Offsets.LogStart:
		batches[0].SetBaseOffset(r.state.Offsets.LogEnd - 1)
	}
	return r.replicate(join(batches))
}

func (r *run) stepDown() {
	if r.leading {
		r.epoch, r.leading = r.epoch+1, false
	}
}

func (r *run) replicate(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	_, err := r.do("replicate", args{Batches: data})
	return err
}

func join(batches []record.Batch) (data []byte) {
	for _, b := range batches {
		data = append(data, b...)
	}
	return data
}

func raiseHighWatermark(r *run, d dice) error {
	o := r.state.Offsets
	return r.must("setHighWatermark", args{Offset: pick(d, o.LogEnd, o.LogEnd+2, d.between(o.HighWatermark, o.LogEnd))})
}

func roll(r *run, _ dice) error { return r.must("roll", args{}) }

func truncate(r *run, d dice) error {
	o := r.state.Offsets
	to := pick(d,
		d.between(o.HighWatermark, o.LogEnd+1),
		d.between(max(o.LogEnd-8, o.LogStart), o.LogEnd),
		d.between(max(o.LogEnd-30, 0), o.LogEnd))
	r.stepDown()
	return r.truncate(to)
}

func reset(r *run, d dice) error {
	if !d.oneIn(3) {
		return nil // it undoes everything, so it is rarer than any weight can say
	}
	return r.resetAt(max(r.state.Offsets.LogEnd+d.between(-10, 10), 0))
}

func (r *run) resetAt(offset int64) error {
	r.stepDown()
	r.sent, r.written = nil, nil
	return r.must("reset", args{Offset: offset})
}

func deleteRecords(r *run, d dice) error {
	o := r.state.Offsets
	return r.deleteBefore(pick(d,
		d.between(max(o.LogStart-1, 0), min(o.LogStart+10, o.HighWatermark)),
		d.between(o.LogStart, o.HighWatermark),
		d.between(o.HighWatermark, o.HighWatermark+1)))
}

// clean is a pass of each of a broker's periodic tasks.
func clean(r *run, _ dice) error { return r.clean() }

func fetch(r *run, d dice) error {
	maxBytes := pick(d, 1, 1<<20, 200, 600)
	if r.settings.recompressed {
		maxBytes = pick(d, 1, 1<<20)
	}
	o := r.state.Offsets
	return r.compareFetch(args{Offset: d.between(max(o.LogStart-1, 0), o.LogEnd+1), MaxBytes: maxBytes, Isolation: pick(d, isolations...)})
}

func listOffset(r *run, d dice) error {
	timestamp := d.between(pendingUpload, latest)
	if len(r.stored) > 0 && !d.oneIn(3) {
		timestamp = max(pick(d, r.stored...).MaxTimestamp()+pick[int64](d, -300, 0, 0, 1), 0)
	}
	return r.compareListOffset(args{Timestamp: timestamp, Isolation: pick(d, isolations...)})
}

func endOffsetForEpoch(r *run, d dice) error {
	return r.compareEpochEnd(int32(d.between(-1, int64(r.epoch)+1)))
}
