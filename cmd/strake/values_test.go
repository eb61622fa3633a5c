package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func checkParser[T any](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		got, err := parse(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range bad {
		_, err := parse(text)
		assert.Error(t, err, text)
	}
}

func TestSizesTakeUnits(t *testing.T) {
	checkParser(t, parseSize,
		map[string]int64{"0": 0, "4096": 4096, "64MiB": 64 << 20, "64mib": 64 << 20, "1.5 GiB": 3 << 29, "100MB": 100e6},
		"", "-1", "1,5MiB", "MiB", "12 apples", "9EiB")
}

func TestDurationsNeedAUnit(t *testing.T) {
	checkParser(t, parseDuration,
		map[string]time.Duration{"0": 0, "500ms": 500 * time.Millisecond, "7d": 168 * time.Hour, "1D12H": 36 * time.Hour, "0.5d": 12 * time.Hour},
		"", "7", "d", "-1h", "-1d", "1d-1h", "1h2d", "1dd", "999999d")
}

func TestOffsetSpecsAreNamesNumbersOrTimes(t *testing.T) {
	checkParser(t, parseOffsetSpec,
		map[string]int64{
			"-1": -1, "LATEST": -1, "earliest": -2, "max_timestamp": -3, "earliest-local": -4, "latest-tiered": -5, "-6": -6,
			"0": 0, "2023-11-14T23:13:20.5+01:00": 1700000000500, "2023-11-14 22:13:20z": 1700000000000,
		},
		"", "-7", "2023-11-14", "2023-11-14T22:13:20", "1969-12-31T23:59:59.999Z")
}
