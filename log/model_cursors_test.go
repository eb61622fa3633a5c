package log_test

import (
	"io/fs"
	"maps"
	"math"
	"slices"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

// A stretch is the offsets from one up to another.
type stretch struct{ from, to int64 }

// isBlank reports whether a committed reader will never get anything from a stretch. It goes by
// whole batches, of which compaction may have left only records outside the stretch.
func (m *model) isBlank(s stretch) bool {
	transactions := m.transactions()
	return s.to <= m.bound(log.ReadCommitted) && !slices.ContainsFunc(m.batches(s.from, m.end), func(e *entry) bool {
		t := transactions[e]
		return e.first() < s.to && e.marker == nil && len(e.records) > 0 && (t == nil || !t.aborted)
	})
}

// trim raises the log start, and takes along the cursors that miss nothing by that.
func (m *model) trim(offset int64) {
	lowest := offset
	for name, position := range m.cursors {
		if position >= m.start && position < offset && m.isBlank(stretch{position, offset}) {
			m.cursors[name], lowest = offset, min(lowest, position)
		}
	}
	if lowest < offset {
		m.skipped = stretch{lowest, offset}
	}
	m.start = max(m.start, offset)
}

func (m *model) clampCursors() {
	for name, position := range m.cursors {
		m.cursors[name] = min(position, m.end)
	}
}

// unread returns the segments that retention by acknowledgement leaves.
func (m *model) unread(segments []log.SegmentInfo, r log.Retention, limit int64) []log.SegmentInfo {
	holdsBack := func(position int64) bool {
		rest := stretch{max(position, m.start), segments[0].EndOffset}
		return rest.from < rest.to && !m.isBlank(rest)
	}
	positions := slices.Collect(maps.Values(m.cursors))
	for r.Acknowledged && len(positions) > 0 && len(segments) > 1 && segments[0].EndOffset <= limit && !slices.ContainsFunc(positions, holdsBack) {
		segments = segments[1:]
	}
	return segments
}

// lag returns the least and the most that a log may count. They differ only if compaction has
// thinned a batch of which a part counts, since its header does not say which records are left.
func (m *model) lag(position int64) (least, most int64) {
	from, to := max(position, m.start), m.highWatermark
	least = max(min(m.localStart, to)-from, 0)
	most, from = least, max(from, m.localStart)
	transactions, stable := m.transactions(), m.bound(log.ReadCommitted)
	for _, e := range m.batches(from, m.end) {
		if t := transactions[e]; e.marker != nil || t != nil && t.aborted && e.last() < stable {
			continue
		}
		for _, r := range e.records {
			if r.Offset >= from && r.Offset < to {
				least++
			}
		}
		most += max(min(int64(len(e.records)), min(e.last()+1, to)-max(e.first(), from)), 0)
	}
	return least, most
}

// A consumer has a cursor, of the writer's or beside it.
type consumer struct {
	cursor interface {
		Position() int64
		Ack(offset int64) error
		MoveTo(offset int64) error
	}
	name string
	// cut is the lowest offset that it may have read and that has been dropped since it last learnt
	// its position, or math.MaxInt64.
	cut int64
	// log and beside are nil unless it is as if in another process.
	log    *log.Log
	beside seam.Cursor
}

func drawCursorName(t *rapid.T) string { return pick(t, "cursor", "billing", "audit", "../é *") }

func (m *machine) isHeldBeside(name string) bool { return m.guest != nil && m.guest.name == name }

func (m *machine) cursorOpened(name string) {
	if _, exists := m.cursors[name]; !exists {
		m.cursors[name] = m.start
	}
}

// drawConsumer returns nil if the cursor that it draws cannot be had.
func (m *machine) drawConsumer(t *rapid.T) *consumer {
	name := drawCursorName(t)
	if m.isHeldBeside(name) && pick(t, "beside", true, true, true, false) {
		return m.guest
	}
	if m.consumers[name] == nil || pick(t, "open again", false, false, false, true) {
		cursor, err := m.writer.Cursor(name)
		if _, exists := m.cursors[name]; !exists && m.isHeldBeside(name) {
			require.ErrorIs(t, err, log.ErrLocked)
			return nil
		}
		require.NoError(t, err)
		m.cursorOpened(name)
		m.consumers[name] = &consumer{cursor: cursor, name: name, cut: math.MaxInt64}
	}
	return m.consumers[name]
}

func (m *machine) ack(t *rapid.T, c *consumer, offset int64) {
	err := c.cursor.Ack(offset)
	switch position, exists := m.cursors[c.name]; {
	case !exists:
		require.ErrorIs(t, err, fs.ErrNotExist)
	case offset >= c.cut:
		require.Equal(t, &log.TruncatedError{Offset: c.cut}, err)
	case offset < 0 || offset >= max(position, m.highWatermark):
		require.ErrorIs(t, err, log.ErrOffsetOutOfRange)
	case offset < position:
		require.NoError(t, err)
	case c != m.guest && m.isHeldBeside(c.name):
		require.ErrorIs(t, err, log.ErrLocked)
	default:
		require.NoError(t, err)
		m.cursors[c.name], m.inUse[c.name] = offset+1, c != m.guest
	}
}

// consumeSome acknowledges a record that a committed reader has got, as consumers do.
func (m *machine) consumeSome(t *rapid.T) {
	c := m.drawConsumer(t)
	if c == nil {
		return
	}
	position, exists := m.cursors[c.name]
	if exists {
		require.Equal(t, position, c.cursor.Position())
		c.cut = math.MaxInt64
	}
	if due := m.read(max(position, m.start), m.end, log.ReadCommitted); len(due) > 0 {
		m.ack(t, c, due[drawOffset(t, 0, int64(len(due)-1))].Offset)
	}
}

func (m *machine) ackAnything(t *rapid.T) {
	if c := m.drawConsumer(t); c != nil {
		m.ack(t, c, drawOffset(t, -1, m.end+1))
	}
}

func (m *machine) moveCursor(t *rapid.T) {
	c := m.drawConsumer(t)
	if c == nil {
		return
	}
	offset := drawOffset(t, max(m.start-1, 0), m.end+1)
	asked := pick(t, "to", offset, offset, log.Earliest, log.Latest)
	switch asked {
	case log.Earliest:
		offset = m.start
	case log.Latest:
		offset = m.bound(log.ReadCommitted)
	}
	err := c.cursor.MoveTo(asked)
	switch _, exists := m.cursors[c.name]; {
	case !exists:
		require.ErrorIs(t, err, fs.ErrNotExist)
	case offset < m.start || offset > m.highWatermark:
		require.ErrorIs(t, err, log.ErrOffsetOutOfRange)
	case c != m.guest && m.isHeldBeside(c.name):
		require.ErrorIs(t, err, log.ErrLocked)
	default:
		require.NoError(t, err)
		m.cursors[c.name], c.cut = offset, math.MaxInt64
	}
}

// deleteCursor keeps the consumers, which must find out.
func (m *machine) deleteCursor(t *rapid.T) {
	name := drawCursorName(t)
	beside := m.isHeldBeside(name) && rapid.Bool().Draw(t, "beside")
	var err error
	if beside {
		err = m.guest.beside.Delete()
	} else {
		err = m.writer.DeleteCursor(name)
	}
	switch _, exists := m.cursors[name]; {
	case !exists:
		require.ErrorIs(t, err, fs.ErrNotExist)
	case !beside && m.isHeldBeside(name):
		require.ErrorIs(t, err, log.ErrLocked)
	default:
		require.NoError(t, err)
		delete(m.cursors, name)
		delete(m.inUse, name)
	}
}

// visit has a consumer in another process come, or go.
func (m *machine) visit(t *rapid.T) {
	if m.guest != nil {
		_, err := seam.CursorBeside(m.observer, m.guest.name)
		require.ErrorIs(t, err, log.ErrLocked)
		m.dismissGuest()
		return
	}
	name, l := drawCursorName(t), m.openReader()
	cursor, err := seam.CursorBeside(l, name)
	if m.inUse[name] {
		require.NoError(t, l.Close())
		require.ErrorIs(t, err, log.ErrLocked)
		return
	}
	require.NoError(t, err)
	m.cursorOpened(name)
	m.guest = &consumer{cursor: cursor, name: name, cut: math.MaxInt64, log: l, beside: cursor}
}

func (m *machine) dismissGuest() {
	if m.guest != nil {
		check(m.guest.beside.Close())
		check(m.guest.log.Close())
		m.guest = nil
	}
}

// truncateConsumers comes before the model is truncated or reset.
func (m *machine) truncateConsumers(offset int64) {
	for _, c := range append(slices.Collect(maps.Values(m.consumers)), m.guest) {
		if c != nil && offset < m.highWatermark {
			c.cut = min(c.cut, offset)
		}
	}
}

func (m *machine) checkCursors(t *rapid.T, cursors []log.CursorInfo) {
	var want []log.CursorInfo
	for i, name := range slices.Sorted(maps.Keys(m.cursors)) {
		lag, most := m.lag(m.cursors[name])
		if i < len(cursors) {
			lag = min(max(cursors[i].Lag, lag), most)
		}
		want = append(want, log.CursorInfo{Name: name, Position: m.cursors[name], Lag: lag})
	}
	require.Equal(t, want, cursors)
}

// checkReadsFromBelow requires a reader to learn that records have gone, unless none was for it.
func (m *machine) checkReadsFromBelow(t *rapid.T) {
	for _, from := range append(slices.Sorted(maps.Values(m.cursors)), m.skipped.from-1, m.skipped.from, m.skipped.to-1) {
		if from < 0 || from >= m.start {
			continue
		}
		got, err := readAll(m.writer, from, log.ReadCommitted)
		if from >= m.skipped.from && m.skipped.to == m.start {
			require.NoError(t, err)
			requireSameRecords(t, m.read(m.start, m.end, log.ReadCommitted), got)
		} else {
			require.ErrorIs(t, err, log.ErrOffsetOutOfRange, "from %d", from)
		}
	}
}
