package report

import (
	"math"
	"strconv"
)

// A Unit says what a series counts.
type Unit string

// The units. Rates and seconds are speeds, and have ratios.
const (
	RecordsPerSecond Unit = "records/s"
	BytesPerSecond   Unit = "bytes/s"
	Seconds          Unit = "s"
	Bytes            Unit = "bytes"
	Count            Unit = "count"
)

type prefix struct {
	factor float64
	suffix string
}

var prefixes = map[Unit][]prefix{
	RecordsPerSecond: {{1, " rec/s"}, {1e3, " k rec/s"}, {1e6, " M rec/s"}},
	BytesPerSecond:   {{1e6, " MB/s"}, {1e9, " GB/s"}},
	Seconds:          {{1e-9, " ns"}, {1e-6, " µs"}, {1e-3, " ms"}, {1, " s"}},
	Bytes:            {{1, " B"}, {1 << 10, " KiB"}, {1 << 20, " MiB"}, {1 << 30, " GiB"}},
}

// prefixFor returns the largest prefix that leaves value a digit before the point.
func (u Unit) prefixFor(value float64) prefix {
	best := prefix{factor: 1}
	for i, p := range prefixes[u] {
		if i == 0 || math.Abs(value) >= p.factor {
			best = p
		}
	}
	return best
}

// Format returns a value with its unit.
func (u Unit) Format(value float64) string {
	p := u.prefixFor(value)
	return digits(value/p.factor) + p.suffix
}

// digits rounds to three significant digits, but to no more than three decimals
// and never to tens.
func digits(value float64) string {
	scale := 1000.0
	for limit := 1.0; limit <= 100 && math.Abs(value) >= limit; limit *= 10 {
		scale /= 10
	}
	return strconv.FormatFloat(math.Round(value*scale)/scale, 'f', -1, 64)
}
