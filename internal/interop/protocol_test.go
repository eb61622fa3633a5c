//go:build kafka

package interop

import (
	"fmt"
	"strings"

	"github.com/strake/strake/record"
)

// args holds the arguments of any "log" request. Kafka's driver and Strake's
// take the same ones.
type args struct {
	Now       int64             `json:"now,omitempty"`
	Dir       string            `json:"dir,omitempty"`
	Config    map[string]string `json:"config,omitempty"`
	Offset    int64             `json:"offset,omitempty"`
	Epoch     int32             `json:"epoch,omitempty"`
	Timestamp int64             `json:"timestamp,omitempty"`
	MaxBytes  int               `json:"maxBytes,omitempty"`
	Isolation isolation         `json:"isolation,omitempty"`
	Batches   []byte            `json:"batches,omitempty"`
	Marker    *record.Marker    `json:"marker,omitempty"`
	Bumped    bool              `json:"bumped,omitempty"`
}

// An isolation names the offset at which reading stops.
type isolation string

const (
	toLogEnd        isolation = "LOG_END"
	toHighWatermark isolation = "HIGH_WATERMARK"
	toLastStable    isolation = "TXN_COMMITTED"
)

var isolations = []isolation{toLogEnd, toHighWatermark, toLastStable}

// The timestamps with which ListOffsets asks for something other than a time.
const (
	latest        = -1
	earliest      = -2
	maxTimestamp  = -3
	pendingUpload = -6
)

type offsets struct{ LogStart, LastStable, HighWatermark, LogEnd int64 }

func (o offsets) bound(i isolation) int64 {
	return map[isolation]int64{toLogEnd: o.LogEnd, toHighWatermark: o.HighWatermark, toLastStable: o.LastStable}[i]
}

type segmentState struct {
	Base, Size int64
	// Undated is when Strake last wrote a segment that has no timestamps.
	Undated int64 `json:",omitempty"`
}

type producerState struct {
	ID               int64
	Epoch            int16
	LastSequence     int32
	LastTimestamp    int64
	CoordinatorEpoch int32
	TxnFirstOffset   int64
}

type state struct {
	Offsets   offsets
	Segments  []segmentState
	Producers []producerState
}

type appended struct{ FirstOffset, LastOffset, LogAppendTime int64 }

type aborted struct{ ProducerID, FirstOffset int64 }

type fetched struct {
	Batches []byte
	Aborted []aborted
}

type found struct {
	Offset, Timestamp int64
	Epoch             int32
}

var notFound = found{-1, -1, -1}

// String shows the arguments that matter to a reader of a failed history.
func (a args) String() string {
	var b strings.Builder
	for _, field := range []struct {
		name  string
		value any
		set   bool
	}{
		{"offset", a.Offset, a.Offset != 0},
		{"epoch", a.Epoch, a.Epoch != 0},
		{"timestamp", a.Timestamp, a.Timestamp != 0},
		{"maxBytes", a.MaxBytes, a.MaxBytes != 0},
		{"isolation", a.Isolation, a.Isolation != ""},
		{"marker", a.Marker, a.Marker != nil},
		{"bumped", a.Bumped, a.Bumped},
		{"batches", describe(split(a.Batches)), a.Batches != nil},
	} {
		if field.set {
			fmt.Fprintf(&b, " %s=%+v", field.name, field.value)
		}
	}
	return b.String()
}
