package prom

import (
	"context"
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/strake/strake/log"
)

var cursorMetrics = []metric[log.CursorInfo]{
	perCursor("position", "The offset that the cursor reads next; below the log start if it has missed records.",
		func(c *log.CursorInfo) int64 { return c.Position }),
	perCursor("lag_records", "Records from the cursor to the high watermark, but for markers and aborted ones.",
		func(c *log.CursorInfo) int64 { return c.Lag }),
}

func perCursor(name, help string, value func(*log.CursorInfo) int64) metric[log.CursorInfo] {
	desc := prometheus.NewDesc("strake_cursor_"+name, help, []string{"topic", "partition", "cursor"}, nil)
	return metric[log.CursorInfo]{desc, gauge, func(c *log.CursorInfo) float64 { return float64(value(c)) }}
}

// A cursorCollector serves one scrape.
type cursorCollector struct {
	// room is how many more cursors may get series.
	room    int
	omitted int64
}

// collect reports nothing of a log that is closed, or whose cursors cannot be read, since
// an error would fail the whole scrape. So would a name that is not UTF-8.
func (c *cursorCollector) collect(metrics chan<- prometheus.Metric, p Partition) {
	cursors, err := p.Log.Cursors(context.Background())
	if err != nil {
		return
	}
	for _, cursor := range cursors {
		if c.room == 0 || !utf8.ValidString(cursor.Name) {
			c.omitted++
			continue
		}
		c.room--
		for _, m := range cursorMetrics {
			metrics <- m.of(&cursor, p.Topic, strconv.Itoa(int(p.Index)), cursor.Name)
		}
	}
}
