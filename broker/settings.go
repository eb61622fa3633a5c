package broker

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A Setting is one of Kafka's topic configs, as it is in force.
type Setting struct {
	Name, Value string
	// Default is the value that [Options.Log] gives it, and Overridden says that
	// the topic has one of its own.
	Default    string
	Overridden bool
}

// Settings returns every setting that a topic can have, in the order of their
// names, given its [Topic.Settings]. With nil it returns the defaults.
func (c *Catalog) Settings(overrides map[string]string) []Setting {
	defaults := newProfile(c.opts.Log)
	var all []Setting
	for _, name := range slices.Sorted(maps.Keys(knobs)) {
		s := Setting{Name: name, Default: knobs[name].get(defaults)}
		if s.Value, s.Overridden = overrides[name]; !s.Overridden {
			s.Value = s.Default
		}
		all = append(all, s)
	}
	return all
}

// A profile is a log's options in Kafka's terms, where retention has limits
// that the cleanup policy may ignore.
type profile struct {
	log.Options
	deletes bool
}

func newProfile(base log.Options) *profile { return &profile{base, true} }

func applySettings(base log.Options, settings map[string]string) (log.Options, error) {
	p := newProfile(base)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		k, known := knobs[name]
		if !known {
			return base, unknownSetting(name)
		}
		value := settings[name]
		if len(value) > maxSettingLength {
			return base, fmt.Errorf("%w: %s has more than %d bytes", ErrInvalidSetting, name, maxSettingLength)
		}
		if err := k.set(p, strings.TrimSpace(value)); err != nil {
			return base, fmt.Errorf("%w: %s=%q: %w", ErrInvalidSetting, name, value, err)
		}
	}
	if !p.deletes {
		p.Retention = log.Retention{}
	}
	return p.Options, nil
}

const maxSettingLength = 100

func unknownSetting(name string) error {
	return fmt.Errorf("%w: %.*q is none of %s",
		ErrInvalidSetting, maxSettingLength, name, strings.Join(slices.Sorted(maps.Keys(knobs)), ", "))
}

// A knob reads and writes one setting.
type knob struct {
	get func(*profile) string
	set func(*profile, string) error
}

var knobs = map[string]knob{
	"cleanup.policy":            {getCleanupPolicy, setCleanupPolicy},
	"compression.type":          {getCompression, setCompression},
	"message.timestamp.type":    {getTimestampType, setTimestampType},
	"min.cleanable.dirty.ratio": {getDirtyRatio, setDirtyRatio},

	"max.message.bytes":   size(0, func(p *profile) *int64 { return &p.MaxBatchBytes }),
	"segment.bytes":       size(record.HeaderSize, func(p *profile) *int64 { return &p.SegmentBytes }),
	"segment.index.bytes": size(24, func(p *profile) *int64 { return &p.IndexBytes }),
	"segment.ms":          millis(1, nil, func(p *profile) *time.Duration { return &p.SegmentAge }),

	"retention.ms":    millis(-1, retention, func(p *profile) *time.Duration { return &p.Retention.Age }),
	"retention.bytes": number(-1, math.MaxInt64, 1, retention, func(p *profile) *int64 { return &p.Retention.Bytes }),

	"delete.retention.ms":   millis(0, keepNone, func(p *profile) *time.Duration { return &p.Compaction.TombstoneAge }),
	"min.compaction.lag.ms": millis(0, nil, func(p *profile) *time.Duration { return &p.Compaction.MinLag }),
	"max.compaction.lag.ms": millis(1, unlimited, func(p *profile) *time.Duration { return &p.Compaction.MaxLag }),

	"message.timestamp.before.max.ms": millis(0, tolerance, func(p *profile) *time.Duration { return &p.MaxTimestampAge }),
	"message.timestamp.after.max.ms":  millis(0, tolerance, func(p *profile) *time.Duration { return &p.MaxTimestampLead }),
}

// specials maps the numbers that Kafka gives a meaning to those that the log does.
type specials map[int64]int64

var (
	retention = specials{-1: 0, 0: log.KeepNone}
	keepNone  = specials{0: log.KeepNone}
	unlimited = specials{math.MaxInt64: 0}
	tolerance = specials{math.MaxInt64: 0, 0: 1} // a nanosecond, since zero is no limit
)

func size(least int64, field func(*profile) *int64) knob {
	return number(least, math.MaxInt32, 1, specials{0: 1}, field) // zero would be the log's default
}

func millis(least int64, special specials, field func(*profile) *time.Duration) knob {
	return number(least, math.MaxInt64, time.Millisecond, special, field)
}

// number is a whole number of units. One that is too large for its field stands
// for the largest that fits, which for a time is 292 years.
func number[T ~int64](least, most int64, unit T, special specials, field func(*profile) *T) knob {
	get := func(p *profile) string {
		for kafka, ours := range special {
			if *field(p) == T(ours) {
				return strconv.FormatInt(kafka, 10)
			}
		}
		return strconv.FormatInt(int64(*field(p)/unit), 10)
	}
	set := func(p *profile, value string) error {
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < least || n > most {
			return fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		if ours, ok := special[n]; ok {
			*field(p) = T(ours)
		} else {
			*field(p) = min(T(n), math.MaxInt64/unit) * unit
		}
		return nil
	}
	return knob{get, set}
}

func getCleanupPolicy(p *profile) string {
	var policies []string
	if p.Compaction.Enabled {
		policies = append(policies, "compact")
	}
	if p.deletes {
		policies = append(policies, "delete")
	}
	return strings.Join(policies, ",")
}

func setCleanupPolicy(p *profile, value string) error {
	p.Compaction.Enabled, p.deletes = false, false
	for policy := range strings.SplitSeq(value, ",") {
		switch strings.TrimSpace(policy) {
		case "compact":
			p.Compaction.Enabled = true
		case "delete":
			p.deletes = true
		case "":
		default:
			return errors.New("want delete, compact, both or neither")
		}
	}
	return nil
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

func setCompression(p *profile, value string) (err error) {
	switch p.Recompress = value != "producer"; value {
	case "producer":
	case "uncompressed":
		p.Compression = record.None
	case "gzip", "snappy", "lz4", "zstd":
		p.Compression, err = record.ParseCodec(value)
	default:
		err = errors.New("want producer, uncompressed, gzip, snappy, lz4 or zstd")
	}
	return err
}

func getTimestampType(p *profile) string {
	if p.LogAppendTime {
		return "LogAppendTime"
	}
	return "CreateTime"
}

func setTimestampType(p *profile, value string) error {
	if p.LogAppendTime = value == "LogAppendTime"; value != getTimestampType(p) {
		return errors.New("want CreateTime or LogAppendTime")
	}
	return nil
}

func getDirtyRatio(p *profile) string {
	return strconv.FormatFloat(p.Compaction.MinDirtyRatio, 'g', -1, 64)
}

func setDirtyRatio(p *profile, value string) error {
	if ratio, err := strconv.ParseFloat(value, 64); err == nil && ratio >= 0 && ratio <= 1 {
		p.Compaction.MinDirtyRatio = max(ratio, math.SmallestNonzeroFloat64) // zero would be the log's default
		return nil
	}
	return errors.New("want a number from 0 to 1")
}
