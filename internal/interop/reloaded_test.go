//go:build kafka

package interop

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// producersReloaded accepts the listed differences in producer state after a
// reopen or a truncation. Each needs a reason why Kafka's answer is another, and
// Strake's must be what it was before the reopen, or what a replay gives.
func (r *run) producersReloaded(before, kafka, strake state) bool {
	was, inKafka, inStrake := newProducers(before.Producers), newProducers(kafka.Producers), newProducers(strake.Producers)
	truncated := kafka.Offsets.LogEnd < before.Offsets.LogEnd
	for id := range int64(lastProducer + 1) {
		k, knownToKafka := inKafka[id]
		s, knownToStrake := inStrake[id]
		if k == s {
			continue
		}
		kept := !truncated && knownToStrake && s == was[id]
		untouched := !r.cutProducers && knownToStrake && s == was[id] // a cut in place then replays nothing
		replayed := slices.ContainsFunc(r.replays(before), func(p producers) bool { return p[id] == s })
		kafkaKnowsLess := knownToStrake && (!knownToKafka || knowsMore(s, k))
		switch {
		case !kept && !untouched && !replayed:
			return false
		case kafkaKnowsLess && r.wroteLongAgo(id):
			r.listed("old producers survive a reload")
		case kafkaKnowsLess && truncated && len(was) == 0:
			r.listed("a truncation replays even if no producer is known")
		case knownToKafka && knownToStrake && knowsMore(k, s) && k.TxnFirstOffset == s.TxnFirstOffset && r.mayHaveExpired(id):
			r.listed("what expired stays forgotten")
		case kept && r.compacted(id):
			r.listed("compacted producers survive a reopen")
		case truncated && r.compacted(id):
			r.listed("a truncation into compacted records replays what is left")
		default:
			return false
		}
	}
	return !slices.Equal(kafka.Producers, strake.Producers)
}

// dropBusyProducers takes out of Strake's state the producers that Kafka has expired
// by their timestamps, although their last append is recent. After a reload Strake
// may know only that it came before the reload.
func (r *run) dropBusyProducers(kafka state, strake *state) (ids []int64) {
	inKafka := newProducers(kafka.Producers)
	strake.Producers = slices.DeleteFunc(slices.Clone(strake.Producers), func(p producerState) bool {
		_, known := inKafka[p.ID]
		busy := !known && p.TxnFirstOffset < 0 && p.LastTimestamp <= r.idleSince() && max(r.appendTimes[p.ID], r.reloadTime) > r.idleSince()
		if busy {
			ids = append(ids, p.ID)
		}
		return busy && r.listed("a producer stays until its last append is old")
	})
	return ids
}

// replays returns the producers that Kafka's batches give, starting from each
// snapshot that may serve: those in the segment where the log now ends, or
// failing that in the one before.
func (r *run) replays(before state) (all []producers) {
	end := r.state.Offsets.LogEnd
	for _, segment := range slices.Backward(before.Segments) {
		atBase := false
		for at := end; at >= segment.Base; at-- {
			if at == end && at > segment.Base && end < before.Offsets.LogEnd {
				continue // the truncation has just written it
			}
			for _, dir := range []string{r.kafka.dir, r.strake.dir} {
				data, _ := os.ReadFile(filepath.Join(dir, layout.Name(at, layout.Snapshot)))
				if snapshot, err := txn.ParseSnapshot(data); err == nil {
					all, atBase = append(all, r.replay(snapshot, at)), at == segment.Base
				}
			}
		}
		if atBase {
			return all
		}
		end = min(end, segment.Base)
	}
	return append(all, r.replay(new(txn.State), 0))
}

func (r *run) replay(state *txn.State, from int64) producers {
	for _, b := range r.stored {
		if b.LastOffset() >= from {
			state.Apply(b)
		}
	}
	state.Expire(r.idleSince())
	known := producers{}
	for _, p := range state.Producers() {
		known[p.ID] = producerState{p.ID, p.Epoch, p.LastSequence, p.LastTimestamp, p.CoordinatorEpoch, p.TxnFirstOffset}
	}
	return known
}

// idleSince is the last timestamp at which a producer has expired by now.
func (r *run) idleSince() int64 {
	return r.now - number(r.settings.config, "producer.id.expiration.ms")
}

// wroteLongAgo reports a batch below the log start, or older than the expiry.
// Kafka discards a snapshot at the log start, and expires producers before it replays.
func (r *run) wroteLongAgo(id int64) bool {
	return r.mayHaveExpired(id) || slices.ContainsFunc(r.written, func(b record.Batch) bool {
		return b.ProducerID() == id && b.BaseOffset() < r.state.Offsets.LogStart
	})
}

func (r *run) mayHaveExpired(id int64) bool {
	return slices.ContainsFunc(r.written, func(b record.Batch) bool {
		return b.ProducerID() == id && b.MaxTimestamp() <= r.idleSince()
	})
}

// compacted reports whether a producer's batches have lost records.
func (r *run) compacted(id int64) bool {
	return r.settings.compact && slices.ContainsFunc(r.written, func(was record.Batch) bool {
		return was.ProducerID() == id && !slices.ContainsFunc(r.stored, func(b record.Batch) bool {
			return b.BaseOffset() == was.BaseOffset() && b.Count() == was.Count()
		})
	})
}

func knowsMore(p, than producerState) bool {
	return p.Epoch == than.Epoch && p.LastTimestamp == than.LastTimestamp &&
		(p.LastSequence == than.LastSequence || than.LastSequence == -1) &&
		(p.CoordinatorEpoch == than.CoordinatorEpoch || than.CoordinatorEpoch == -1) &&
		(p.TxnFirstOffset < 0) == (than.TxnFirstOffset < 0) && p.TxnFirstOffset <= than.TxnFirstOffset
}
