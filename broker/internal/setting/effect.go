package setting

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A profile is a log's options in Kafka's terms, where one setting may overrule another.
type profile struct {
	log.Options
	deletes bool
	// storeURL is where the log goes if it is tiered.
	storeURL string
	// internalSegmentBytes, unless zero, overrules SegmentBytes.
	internalSegmentBytes int64
}

func (b Base) profile() *profile {
	return &profile{Options: b.Log, deletes: true, storeURL: b.storeURL()}
}

func (b Base) storeURL() string { return cmp.Or(b.TierURL, b.Log.Tier.URL) }

func (p *profile) options() log.Options {
	opts := p.Options
	opts.SegmentBytes = cmp.Or(p.internalSegmentBytes, p.SegmentBytes)
	if !p.deletes {
		opts.Retention = log.Retention{}
	}
	return opts
}

// An effect ties a setting to a profile.
type effect struct {
	// get is nil if the setting has no default.
	get func(*profile) string
	// set takes a canonical value. It is nil if the setting changes nothing in a log.
	set func(*profile, string)
}

// none is the effect of a setting that no log goes by.
func none(byDefault string) effect { return effect{get: func(*profile) string { return byDefault }} }

// whole returns the number that a canonical value spells.
func whole(value string) int64 {
	n, _ := strconv.ParseInt(value, 10, 64)
	return n
}

func spell(n int64) string { return strconv.FormatInt(n, 10) }

// specials pairs the numbers that Kafka gives a meaning with those that the log does.
// Where two of Kafka's mean the same here, the first is the one that is described.
type specials []struct{ kafka, ours int64 }

var (
	retention      = specials{{-1, 0}, {0, log.KeepNone}}
	localRetention = specials{{asRetention, 0}, {-1, 0}, {0, log.KeepNone}}
	keepNone       = specials{{0, log.KeepNone}}
	unlimited      = specials{{math.MaxInt64, 0}}
	tolerance      = specials{{math.MaxInt64, 0}, {0, 1}} // a nanosecond, since zero is no limit
)

// asRetention has a local limit follow that of the whole log.
const asRetention = -2

// number counts units in a field. A value that is too large for it stands for the
// largest that fits, which for a time is 292 years.
func number[T ~int64](unit T, special specials, field func(*profile) *T) effect {
	get := func(p *profile) string {
		for _, s := range special {
			if *field(p) == T(s.ours) {
				return spell(s.kafka)
			}
		}
		return spell(int64(*field(p) / unit))
	}
	set := func(p *profile, value string) {
		n := max(whole(value), -1) // Any negative limit is none.
		*field(p) = min(T(n), math.MaxInt64/unit) * unit
		for _, s := range special {
			if n == s.kafka {
				*field(p) = T(s.ours)
			}
		}
	}
	return effect{get, set}
}

func millis(special specials, field func(*profile) *time.Duration) effect {
	return number(time.Millisecond, special, field)
}

// size raises a value to the least that the log takes.
func size(least int64, field func(*profile) *int64) effect {
	return effect{
		get: func(p *profile) string { return spell(min(*field(p), math.MaxInt32)) },
		set: func(p *profile, value string) { *field(p) = max(whole(value), least) },
	}
}

func getCleanupPolicy(p *profile) string {
	var items []string
	if p.Compaction.Enabled {
		items = append(items, "compact")
	}
	if p.deletes {
		items = append(items, "delete")
	}
	return strings.Join(items, ",")
}

func setCleanupPolicy(p *profile, value string) {
	items := Items(value)
	p.Compaction.Enabled = slices.Contains(items, "compact")
	p.deletes = slices.Contains(items, "delete")
}

func getCompression(p *profile) string {
	switch {
	case !p.Recompress:
		return "producer"
	case p.Compression == record.None:
		return "uncompressed"
	}
	return p.Compression.String()
}

func setCompression(p *profile, value string) {
	p.Recompress = value != "producer"
	if value == "uncompressed" {
		p.Compression = record.None
	} else if codec, err := record.ParseCodec(value); err == nil {
		p.Compression = codec
	}
}

func getTimestampType(p *profile) string {
	if p.LogAppendTime {
		return "LogAppendTime"
	}
	return "CreateTime"
}

func setTimestampType(p *profile, value string) { p.LogAppendTime = value == "LogAppendTime" }

func getDirtyRatio(p *profile) string { return formatRatio(p.Compaction.MinDirtyRatio) }

func setDirtyRatio(p *profile, value string) {
	share, _ := strconv.ParseFloat(value, 64)
	p.Compaction.MinDirtyRatio = max(share, math.SmallestNonzeroFloat64) // zero would be the log's default
}

func getFlushMessages(p *profile) string {
	if p.Sync == log.SyncAlways {
		return "1"
	}
	return never
}

// setFlushMessages keeps any count by syncing every append, since a log counts none.
func setFlushMessages(p *profile, value string) {
	if value != never {
		p.Sync = log.SyncAlways
	}
}

// getFlushMillis rounds up, so that setting the default changes nothing.
func getFlushMillis(p *profile) string {
	if p.Sync == log.SyncNever {
		return never
	}
	return spell(int64(math.Ceil(float64(p.Sync) / float64(time.Millisecond))))
}

// setFlushMillis only ever shortens the wait for a sync.
func setFlushMillis(p *profile, value string) {
	const longest = math.MaxInt64 / int64(time.Millisecond)
	ms := whole(value)
	if ms > longest {
		return
	}
	asked := log.SyncEvery(time.Duration(ms) * time.Millisecond)
	if p.Sync == log.SyncNever || asked < p.Sync {
		p.Sync = asked
	}
}

func getTiered(p *profile) string { return strconv.FormatBool(p.Tier.URL != "") }

func setTiered(p *profile, value string) {
	p.Tier.URL = ""
	if value == "true" {
		p.Tier.URL = p.storeURL
	}
}

func getMaxDecompressed(p *profile) string {
	return spell(min(p.MaxDecompressedBytes, maxDecompressedLimit))
}
