//go:build kafka

package interop

import (
	"math/rand/v2"
	"slices"
	"strconv"
)

// A history is a log's settings and the steps taken on it.
type history struct {
	settings settings
	steps    []step
}

// A step draws its arguments from its own seed and the state that it meets, so
// it still makes sense once shrinking has removed the steps before it.
type step struct {
	kind *stepKind
	seed uint64
}

type stepKind struct {
	weight int
	take   func(*run, dice) error
}

func newHistory(seed uint64, length int, kinds []stepKind) history {
	d := newDice(seed)
	// Each history leaves some kinds out, which lets the others reach states that
	// those would have cleared.
	var urn []*stepKind
	for i := range kinds {
		if kinds[i].weight >= 10 || !d.oneIn(4) {
			urn = append(urn, slices.Repeat([]*stepKind{&kinds[i]}, kinds[i].weight)...)
		}
	}
	h := history{settings: newSettings(d)}
	for range length {
		h.steps = append(h.steps, step{pick(d, urn...), d.Uint64()})
	}
	return h
}

// shrink drops runs of steps, ever shorter, for as long as the history fails.
func (h history) shrink(fails func(history) bool) history {
	for span := max(len(h.steps)/2, 1); span > 0; {
		before := len(h.steps)
		for end := before; end > 0; end -= span {
			shorter := history{h.settings, slices.Concat(h.steps[:max(end-span, 0)], h.steps[end:])}
			if fails(shorter) {
				h = shorter
			}
		}
		if span > 1 || len(h.steps) == before {
			span /= 2
		}
	}
	return h
}

// settings are a topic's configuration, and the habits of its producers.
type settings struct {
	// config uses Kafka's names.
	config map[string]string
	// compressing producers use every codec.
	compressing bool
	// recompressed means that the log itself compresses batches. Their sizes then
	// differ between the two sides, so no setting depends on a size.
	recompressed bool
	compact      bool
	// timeless producers now and then send a batch without timestamps.
	timeless bool
}

func newSettings(d dice) settings {
	s := settings{config: map[string]string{}, compressing: d.oneIn(2), compact: d.oneIn(2)}
	sometimes := func(oneIn int, name string, values ...int) {
		if d.oneIn(oneIn) {
			s.config[name] = strconv.Itoa(pick(d, values...))
		}
	}
	s.config["cleanup.policy"] = "delete"
	if s.compact {
		s.config["cleanup.policy"] = pick(d, "compact", "compact", "compact,delete")
	}
	if d.oneIn(8) {
		s.config["compression.type"] = pick(d, "uncompressed", "gzip", "snappy", "lz4", "zstd")
	}
	s.recompressed = s.compact && s.compressing || s.config["compression.type"] != ""
	if d.oneIn(6) {
		s.config["message.timestamp.type"] = "LogAppendTime"
	}

	sometimes(1, "segment.index.bytes", 64<<10)
	sometimes(1, "index.interval.bytes", 1, 100, 300, 4096)
	sometimes(1, "segment.ms", 3_000, 20_000, 1_000_000)
	sometimes(1, "retention.ms", -1, 10_000, 40_000)
	sometimes(1, "delete.retention.ms", 1, 5_000, 30_000)
	sometimes(1, "message.timestamp.after.max.ms", 2_500, 1_000_000)
	sometimes(1, "producer.id.expiration.ms", 15_000, 86_400_000, 86_400_000)
	sometimes(4, "message.timestamp.before.max.ms", 2_500)
	sometimes(4, "min.compaction.lag.ms", 2_000, 8_000)
	sometimes(4, "max.compaction.lag.ms", 10_000, 30_000)
	// The two sides count a segment's age differently if its first batch has no timestamp.
	s.timeless = s.config["segment.ms"] == "1000000" && s.config["max.compaction.lag.ms"] == ""
	s.config["min.cleanable.dirty.ratio"] = "0" // Log.Clean compacts whatever is dirty
	if s.recompressed {
		sometimes(1, "internal.segment.bytes", 1<<20)
		return s
	}
	sometimes(1, "internal.segment.bytes", 700, 1_500, 4_000)
	sometimes(3, "retention.bytes", 1_000, 5_000)
	sometimes(4, "max.message.bytes", 300)
	return s
}

func (s settings) logAppendTime() bool { return s.config["message.timestamp.type"] == "LogAppendTime" }

// number returns a numeric setting, or 0 if it is not set.
func number(config map[string]string, name string) int64 {
	n, _ := strconv.ParseInt(config[name], 10, 64)
	return n
}

type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// between includes both ends.
func (d dice) between(low, high int64) int64 { return low + d.Int64N(high-low+1) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
