package log_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

func (m *machine) truncateTo(t *rapid.T) {
	offset := max(m.end-rapid.Int64Range(0, 20).Draw(t, "dropped"), m.settled, 0)
	at := m.segmentAt(offset)
	if rapid.IntRange(0, 9).Draw(t, "reset") == 5 {
		offset = drawOffset(t, 0, m.end+5)
		require.NoError(t, m.writer.ResetAt(offset))
		m.stopFollower()
		m.truncateConsumers(offset)
		m.wasReset(offset)
		return
	}
	if rapid.Bool().Draw(t, "unobserved") { // so that the file can be cut in place
		require.NoError(t, m.observer.Close())
		defer func() { m.observer = m.openReader() }()
		m.stopFollower()
	}
	err := m.writer.TruncateTo(offset)
	if offset > m.start && !at.Local {
		require.ErrorIs(t, err, log.ErrOffsetOutOfRange)
		return
	}
	require.NoError(t, err)
	m.truncateFollower(offset)
	m.truncateConsumers(offset)
	switch {
	case offset >= m.end:
		m.dropEpochs(m.end)
	case offset < m.start || !at.Local:
		m.wasReset(offset)
	default:
		m.truncate(offset)
		m.tieredEnd = min(m.tieredEnd, at.BaseOffset)
		for _, local := range m.locals {
			local.truncated = local.truncated || local.end > offset
		}
		m.abortOrphans()
	}
	m.excuseEmptyLog()
	m.retry(t)
}

func (m *machine) wasReset(offset int64) {
	m.reset(offset)
	m.settled = 0
	for _, local := range m.locals {
		local.truncated = true
	}
}

func (m *machine) deleteBefore(t *rapid.T) {
	offset := min(m.start+rapid.Int64Range(0, 12).Draw(t, "deleted"), m.highWatermark)
	require.NoError(t, m.writer.DeleteBefore(offset))
	m.trim(offset)
	m.stopFollower()
}

func (m *machine) clean(t *rapid.T) {
	m.stopFollower()
	m.opts.Retention = pick(t, "retention", log.Retention{}, log.Retention{}, log.Retention{}, log.Retention{Bytes: 1500}, log.Retention{Age: 120 * time.Millisecond})
	m.opts.Retention.Acknowledged = rapid.Bool().Draw(t, "acknowledged")
	if m.opts.Tier.URL != "" {
		m.opts.Tier.Local = pick(t, "local retention", log.Retention{Bytes: log.KeepNone}, log.Retention{Bytes: 500}, log.Retention{}, log.Retention{Acknowledged: true})
	}
	require.NoError(t, m.writer.Reconfigure(m.opts))
	now := m.clock.now().UnixMilli()
	_, err := m.writer.Clean(t.Context())
	require.NoError(t, err)

	m.trim(expiredBelow(m.unread(m.segments, m.opts.Retention, m.highWatermark), m.opts.Retention, m.highWatermark, now))
	m.segments = slices.DeleteFunc(m.segments, func(s log.SegmentInfo) bool { return s.EndOffset <= m.start && s.BaseOffset < m.start })
	if len(m.segments) == 0 {
		return
	}
	stable := m.bound(log.ReadCommitted)
	sealedEnd := m.segmentAt(stable).BaseOffset
	if m.opts.Compaction.Enabled {
		m.compact(sealedEnd, now, modelTombstoneAge.Milliseconds())
		m.settled = m.highWatermark
		m.adoptCompacted(t)
	}
	if m.opts.Tier.URL != "" {
		local := slices.DeleteFunc(slices.Clone(m.segments), func(s log.SegmentInfo) bool { return !s.Local })
		// A truncation that takes a marker can lower the last stable offset below what has been copied.
		copied := max(stable, m.tieredEnd)
		m.localStart = expiredBelow(m.unread(local, m.opts.Tier.Local, copied), m.opts.Tier.Local, copied, now)
		if sealedEnd = max(sealedEnd, m.localStart); sealedEnd > m.segments[0].BaseOffset {
			m.tieredEnd = max(m.tieredEnd, sealedEnd)
		}
	}
}

// adoptCompacted takes the rewritten batches from the files, if they have the
// records that the model expects. Which markers and empty batches stay is the
// log's choice, within what a consumer needs.
func (m *machine) adoptCompacted(t *rapid.T) {
	onDisk := map[int64]record.Batch{}
	for _, s := range must(m.writer.Metadata(t.Context(), log.MetadataFilter{})).Segments {
		require.NoError(t, segment.Scan(t.Context(), dataFile(m.dir, s.BaseOffset), func(p segment.Piece) bool {
			onDisk[p.Batch.BaseOffset()] = slices.Clone(p.Batch)
			return true
		}))
	}
	transactions, hasData := m.transactions(), map[*transaction]bool{}
	for _, e := range m.history {
		e.stored = onDisk[e.first()]
		records := decode(e.stored)
		if tx := transactions[e]; e.marker == nil {
			hasData[tx] = hasData[tx] || e.stored != nil
			below := func(r record.Record) bool { return r.Offset < m.start }
			requireSameRecords(t, slices.DeleteFunc(e.records, below), slices.DeleteFunc(slices.Clone(records), below))
		} else if tx != nil && hasData[tx] {
			require.Len(t, records, 1, "the marker at %d went before its data", e.first())
		}
		e.records = records
	}
}

func (m *machine) reopen(t *rapid.T) {
	m.stopFollower()
	require.NoError(t, m.writer.Close())
	m.locals = nil
	m.abortOrphans()
	if rapid.Bool().Draw(t, "look while closed") {
		require.NoError(t, m.observer.Close())
		m.observer = m.openReader()
		m.checkOffsets(t, m.observer)
		m.checkCursors(t, must(m.observer.Cursors(t.Context())))
		m.checkLookups(t, m.observer)
	}
	if pick(t, "spoil", false, false, true) {
		m.spoilKeyFile(t)
	}
	m.opts.KeyIndex = pick(t, "key index", true, true, true, false)
	m.openWriter()
	require.Zero(t, m.writer.Recovery())
	m.dropEpochs(m.end)
	m.excuseEmptyLog()
	m.retry(t)
}

// kill ends every process. The high watermark and the epoch are the leader's to tell again.
func (m *machine) kill(t *rapid.T) {
	m.stopFollower()
	dead, name := m.disk, must(filepath.Rel(m.disk.Root(), m.dir))
	m.disk = dead.Kill()
	m.unmounts = append(m.unmounts, m.disk.Mount())
	if m.guest != nil {
		_, _ = m.guest.beside.Close(), m.guest.log.Close() // the disk is dead
	}
	_, _ = m.writer.Close(), m.observer.Close()
	m.dir, m.guest, m.locals = m.disk.Path(name), nil, nil
	if m.volume != nil {
		_ = m.volume.Close()
		m.joinVolume()
	}
	require.Empty(t, dead.Leaks())
	m.openWriter()
	m.observer = m.openReader()
	m.goOnAsLeader(t)
}

func (m *machine) goOnAsLeader(t *rapid.T) {
	m.abortOrphans()
	m.dropEpochs(m.end)
	m.excuseEmptyLog()
	m.lead(t)
	if m.replicated {
		require.NoError(t, m.writer.SetHighWatermark(m.highWatermark))
	}
	m.retry(t)
}

// lendToKafka changes the records behind the back of the cursors and the key index, as Kafka
// would. Kafka itself is in internal/interop.
func (m *machine) lendToKafka(t *rapid.T) {
	isIgnored := func(name string) bool {
		return layout.IsKeysFile(name) || layout.IsCursorFile(name) || name == layout.CursorsFile
	}
	m.dismissGuest()
	m.reopen(t)
	dir, cursors, files := vfs.At(m.dir), maps.Clone(m.cursors), map[string][]byte{}
	for _, name := range must(dir.List()) {
		if isIgnored(name) {
			files[name] = must(dir.ReadFile(name))
		}
	}
	for _, step := range []func(*rapid.T){m.truncateTo, m.append, m.append} {
		m.checkStep(t)
		step(t)
	}
	m.checkStep(t)
	m.close(t)
	m.abortOrphans()
	check(dir.Remove(slices.DeleteFunc(must(dir.List()), func(name string) bool { return !isIgnored(name) })...))
	for name, data := range files {
		check(dir.WriteFile(name, data))
	}
	check(dir.Remove(layout.OwnerFile))
	m.backups++
	for _, e := range m.history {
		e.lent = true
	}
	m.openWriter()
	m.observer = m.openReader()

	// Without a broker's checkpoint, the log starts with its first segment.
	start := m.start
	m.cursors, m.start = cursors, m.segments[0].BaseOffset
	m.clampCursors()
	m.highWatermark = m.end
	m.goOnAsLeader(t)
	require.NoError(t, m.writer.DeleteBefore(start))
	m.trim(start)
}

// excuseEmptyLog lets it forget its epoch, which in Kafka's checkpoint begins at
// the log start and so has no batch.
func (m *machine) excuseEmptyLog() {
	if m.start == m.end && m.writer.LatestEpoch() < 0 {
		m.epochs = nil
	}
}

// restore loses the directory, after a pass has brought the store up to date.
func (m *machine) restore(t *rapid.T) {
	m.clean(t)
	m.close(t)
	m.serial++
	m.backups++
	m.dir, m.locals = m.disk.Path(fmt.Sprint("v/restored-", m.serial)), nil
	m.consumers, m.inUse, m.cursors = map[string]*consumer{}, map[string]bool{}, map[string]int64{}
	m.writer = must(log.Restore(t.Context(), m.dir, m.opts))
	if m.volume != nil {
		require.NoError(t, m.writer.Close())
		m.openWriter()
	}
	m.observer = m.openReader()
	if m.tieredEnd <= m.start {
		m.reset(m.start)
	} else {
		m.truncate(m.tieredEnd)
		m.localStart = m.end
	}
	m.leaderEpoch = max(m.latestEpoch(), 0)
	m.abortOrphans()
	m.retry(t)
}
