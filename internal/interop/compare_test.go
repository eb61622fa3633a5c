//go:build kafka

package interop

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/record"
)

// compareState follows every step. It compares the watermarks, the segments,
// the bytes in their files and the producers.
func (r *run) compareState() error {
	k, s, err := askBoth[state](r, "state", args{})
	if err != nil {
		return err
	}
	kafka, strake := k.Result, s.Result
	before := r.state
	r.state = kafka
	if r.reloaded {
		r.reloadTime = r.now
	}
	if r.expiredAFutureFile(before, kafka, strake) {
		return inOrder(r.startAfresh, r.compareState)
	}
	busy := r.dropBusyProducers(kafka, &strake)
	drifted, err := r.compareSegments(kafka.Segments, strake.Segments, busy)
	if err != nil {
		return err
	}
	r.noteWritten()
	reloaded := r.reloaded
	r.reloaded = false
	if drifted || len(busy) > 0 && slices.Equal(kafka.Producers, strake.Producers) || reloaded && r.producersReloaded(before, kafka, strake) {
		return inOrder(r.startAfresh, r.compareState)
	}
	if r.lastStableRounded = r.lastStableStayed(kafka.Offsets, strake.Offsets); r.lastStableRounded {
		r.state.Offsets = strake.Offsets
	} else if kafka.Offsets != strake.Offsets {
		if !r.unreplicatedTransactionSurvived(kafka.Offsets, strake.Offsets) {
			return differ("offsets", kafka.Offsets, strake.Offsets)
		}
		// Once the marker is replicated the two agree again.
		return errors.Join(r.must("setHighWatermark", args{Offset: kafka.Offsets.LogEnd}), r.compareState())
	}
	if !slices.Equal(kafka.Producers, strake.Producers) {
		return differ("producers", kafka.Producers, strake.Producers)
	}
	return nil
}

func (r *run) noteWritten() {
	isCut := func(b record.Batch) bool { return b.LastOffset() >= r.state.Offsets.LogEnd }
	r.cutProducers = slices.ContainsFunc(r.written, func(b record.Batch) bool { return isCut(b) && b.ProducerID() >= 0 })
	r.written = slices.DeleteFunc(r.written, isCut)
	for _, b := range r.stored {
		if len(r.written) == 0 || b.BaseOffset() > r.written[len(r.written)-1].LastOffset() {
			r.written, r.appendTimes[b.ProducerID()] = append(r.written, b), r.now
		}
	}
}

// compareSegments reports a listed difference as drift.
func (r *run) compareSegments(kafka, strake []segmentState, busy []int64) (drifted bool, err error) {
	if !slices.EqualFunc(kafka, strake, func(k, s segmentState) bool { return k.Base == s.Base }) {
		return false, differ("segments", kafka, strake)
	}
	r.stored = nil
	for i := range kafka {
		want, kafkaErr := readSegment(r.kafka.dir, kafka[i])
		got, strakeErr := readSegment(r.strake.dir, strake[i])
		if err := errors.Join(kafkaErr, strakeErr); err != nil {
			return false, err
		}
		// Compaction leaves the header of a known producer's last batch.
		isHeader := func(b record.Batch) bool { return b.Count() == 0 && slices.Contains(busy, b.ProducerID()) }
		want, got = slices.DeleteFunc(want, isHeader), slices.DeleteFunc(got, isHeader)
		if !sameBatches(want, got, r.settings.recompressed) {
			if drifted = r.compactedBelowStart(want, got); !drifted {
				return false, differ(layout.Name(kafka[i].Base, layout.Log), describe(want), describe(got))
			}
		}
		r.stored, kafka[i].Undated = append(r.stored, want...), strake[i].Undated
	}
	return drifted, nil
}

// readSegment reads a data file up to its size, leaving any reserved space.
func readSegment(dir string, s segmentState) ([]record.Batch, error) {
	file, err := os.Open(filepath.Join(dir, layout.Name(s.Base, layout.Log)))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, s.Size)
	if _, err := file.ReadAt(data, 0); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	batches := split(data)
	if len(join(batches)) != len(data) {
		return nil, fmt.Errorf("%s: its %d bytes are not whole batches", file.Name(), s.Size)
	}
	return batches, nil
}

func (r *run) compareFetch(a args) error {
	kafka, strake, err := askBoth[fetched](r, "fetch", a)
	if err != nil {
		return err
	}
	what := "fetch" + a.String()
	if kafka.Refusal != strake.Refusal {
		return differ(what, kafka.Refusal, strake.Refusal)
	}
	// Kafka may end inside a batch, which a client drops. Strake may not.
	want, got := split(kafka.Result.Batches), split(strake.Result.Batches)
	if !sameBatches(want, got, r.settings.recompressed) || len(join(got)) != len(strake.Result.Batches) {
		return differ(what, describe(want), describe(got))
	}
	needed := withoutExtras(kafka.Result.Aborted, want)
	if !slices.Equal(needed, strake.Result.Aborted) && !r.hideTheSame(needed, strake.Result.Aborted, want) {
		return differ(what+": aborted transactions", needed, strake.Result.Aborted)
	}
	if len(needed) > 0 {
		r.tally["fetch with aborted transactions"]++
	}
	return nil
}

// withoutExtras drops the transactions that begin after the fetched batches, or
// all of them if no batch is transactional.
func withoutExtras(list []aborted, batches []record.Batch) []aborted {
	if !slices.ContainsFunc(batches, record.Batch.IsTransactional) {
		return nil
	}
	return slices.DeleteFunc(list, func(a aborted) bool {
		return a.FirstOffset > batches[len(batches)-1].LastOffset()
	})
}

func (r *run) compareListOffset(a args) error {
	kafka, strake, err := askBoth[found](r, "listOffset", a)
	if r.lastStableRounded && a.Timestamp == latest && a.Isolation == toLastStable {
		kafka.Result.Offset = r.state.Offsets.LastStable
	}
	if err == nil && kafka != strake && !r.searchWentOn(a, kafka, strake) && !r.noGreatestTimestamp(a, kafka, strake) {
		return differ("listOffset"+a.String(), kafka, strake)
	}
	return err
}

func (r *run) compareEpochEnd(epoch int32) error {
	_, err := same[found](r, "endOffsetForEpoch", args{Epoch: epoch})
	return err
}

// compareEverything asks what the steps only sample: for every batch, its time,
// every record and every epoch.
func (r *run) compareEverything() error {
	for _, b := range r.stored {
		err := errors.Join(
			r.compareFetch(args{Offset: b.LastOffset(), MaxBytes: 1, Isolation: toLastStable}),
			r.compareListOffset(args{Timestamp: max(b.MaxTimestamp(), 0), Isolation: toLogEnd}))
		if err != nil {
			return err
		}
	}
	for _, level := range isolations {
		if _, err := same[[]string](r, "consume", args{Isolation: level}); err != nil {
			return err
		}
	}
	for epoch := range r.epoch + 1 {
		if err := r.compareEpochEnd(epoch); err != nil {
			return err
		}
	}
	return nil
}
