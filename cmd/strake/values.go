package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// oneOf returns a parser of names, in any case and with _ for -.
func oneOf[T any](values map[string]T, want string) func(string) (T, error) {
	return func(text string) (T, error) {
		value, ok := values[strings.ReplaceAll(strings.ToLower(text), "_", "-")]
		if !ok {
			return value, errors.New("want " + want)
		}
		return value, nil
	}
}

// listOf returns a parser of items with commas between them.
func listOf[T any](parse func(string) (T, error)) func(string) ([]T, error) {
	return func(text string) (items []T, err error) {
		for field := range strings.SplitSeq(text, ",") {
			item, err := parse(strings.TrimSpace(field))
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		return items, nil
	}
}

// zeroKeepsNone is for the limits in which the library takes zero for none at all.
func zeroKeepsNone[T int64 | time.Duration](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		limit, err := parse(text)
		return cmp.Or(limit, log.KeepNone), err
	}
}

func parseStoreURL(text string) (string, error) {
	if scheme, _, found := strings.Cut(strings.ToLower(text), "://"); !found || scheme != "file" && scheme != "s3" {
		return "", errors.New("want file:///path or s3://bucket/prefix")
	}
	return text, log.Options{Tier: log.Tier{URL: text}}.Validate()
}

// parseTierURL also opens the store, which sends it nothing. A broker would otherwise
// find a relative path or missing keys only in the background.
func parseTierURL(text string) (string, error) {
	url, err := parseStoreURL(text)
	if err == nil {
		_, err = openStore(url)
	}
	return url, err
}

func parseNodeID(text string) (int32, error) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("want a whole number from 0 to %d", math.MaxInt32)
	}
	return int32(id), nil
}

func parseCursorName(text string) (string, error) {
	if text == "" || len(text) > 255 || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return "", errors.New("want a name of 1 to 255 bytes of UTF-8, with no control character")
	}
	return text, nil
}

func parseSeparator(text string) (string, error) {
	if text == "" || strings.Contains(text, "\n") {
		return "", errors.New("want some text without a line break")
	}
	return strings.ReplaceAll(text, `\t`, "\t"), nil
}

func parseSize(text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	// The library drops commas, which would make 15MiB of 1,5MiB.
	if err != nil || size > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, errors.New("want a size such as 4096, 64KiB, 1.5GiB or 100MB")
	}
	return int64(size), nil
}

// sizeBetween returns a parser of sizes that have bounds.
func sizeBetween(least, most int64) func(string) (int64, error) {
	return func(text string) (int64, error) {
		size, err := parseSize(text)
		if err == nil && (size < least || size > most) {
			err = fmt.Errorf("want between %d and %d bytes", least, most)
		}
		return size, err
	}
}

// parseStoredSize reads the limit on a batch or a segment.
var parseStoredSize = sizeBetween(record.HeaderSize, segment.MaxSize)

// parseDuration is [time.ParseDuration] with days, as in 7d or 1d12h.
func parseDuration(text string) (time.Duration, error) {
	const day = 24 * time.Hour
	days, rest, found := strings.Cut(strings.ToLower(text), "d")
	if !found {
		days, rest = "0", days
	} else if rest == "" {
		rest = "0"
	}
	count, daysErr := strconv.ParseFloat(days, 64)
	d, err := time.ParseDuration(rest)
	inRange := count >= 0 && d >= 0 && count < float64((math.MaxInt64-d)/day)
	if daysErr != nil || err != nil || !inRange {
		return 0, errors.New("want a duration with its unit, such as 500ms, 30m, 12h or 7d")
	}
	return time.Duration(count*float64(day)) + d, nil
}

// parseNumber reads an offset, an id or a count. Unlike pflag it takes 010 for
// ten, as in the name of a segment.
func parseNumber(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, errors.New("want a whole number, 0 or more")
	}
	return n, nil
}

func parseCount(text string) (int, error) {
	n, err := parseNumber(text)
	if err != nil || n < 1 || n > math.MaxInt32 {
		return 0, errors.New("want a whole number, 1 or more")
	}
	return int(n), nil
}

func parseInterval(text string) (time.Duration, error) {
	d, err := parseDuration(text)
	if err == nil && d == 0 {
		err = errors.New("want more than zero")
	}
	return d, err
}

func parseSync(text string) (log.SyncPolicy, error) {
	switch strings.ToLower(text) {
	case "always":
		return log.SyncAlways, nil
	case "never":
		return log.SyncNever, nil
	}
	interval, err := parseDuration(text)
	if err != nil {
		return 0, errors.New("want always, never or an interval such as 100ms")
	}
	return log.SyncEvery(interval), nil
}

// parseCluster reads the addresses of some of a cluster's brokers.
func parseCluster(text string) ([]kgo.Opt, error) {
	seeds := strings.Split(text, ",")
	for _, seed := range seeds {
		host, port, _ := net.SplitHostPort(seed)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" {
			return nil, errors.New("want HOST:PORT, or several with commas")
		}
	}
	return []kgo.Opt{kgo.SeedBrokers(seeds...)}, nil
}
