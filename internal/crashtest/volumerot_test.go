package crashtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A wreck is a volume that has crashed with frames in both files of its journal, stale ones
// behind them, and entries that have been set aside.
type wreck struct {
	specimen
	left      estate
	powerLost bool
	// frames are those that a replay needs. Unless markLags, the last one's sync is recorded.
	frames   []journalfile.Placed
	markLags bool
	// beforeLast is what had been promised before the last frame.
	beforeLast estate
}

var trio = &plan{options: log.VolumeOptions{JournalBytes: tinyJournal}, logs: []profile{syncedLog, unsyncedLog, retainedLog}}

func newWreck(t *testing.T, powerLost, markLags bool) *wreck {
	h := newHost(trio, simfs.New(1), newEstate(trio), 1)
	defer h.stop()
	small := appendOf(40)
	failThirdLog := func(h *host) error {
		h.disk.Inject(simfs.Fault{Only: simfs.Sync})
		h.disk.RunTimers()
		if err := h.members[2].closeAfterError(); !errors.Is(err, log.ErrFailed) {
			return fmt.Errorf("the log has not failed: %w", err)
		}
		return nil
	}
	require.NoError(t, h.explain(h.take((*host).openAll, onLog(2, small, small), onLog(0, slices.Repeat([]action{small}, 12)...), failThirdLog)))
	require.NoError(t, h.explain(h.take(beginBoth, commitEverything, onLog(0, small, appendOf(1500), appendOf(1500), small, appendOf(900), small))))
	w := &wreck{powerLost: powerLost, markLags: markLags, beforeLast: h.estate().after("a crash", powerLost)}
	syncMark := func() {
		file, err := h.disk.Open(h.disk.Path(path.Join(volumeDir, layout.VolumeFile)), vfs.Write)
		require.NoError(t, err)
		require.NoError(t, errors.Join(file.Sync(), file.Close()))
	}
	syncMark()
	require.NoError(t, h.explain(h.take(onLog(0, small))))
	if !markLags {
		syncMark()
	}
	w.left, w.disk = h.estate().after("a crash", powerLost), ending{powerLost, simfs.LoseAll}.of(h.disk)
	w.files = w.disk.Files()

	found, err := journalfile.Read(vfs.Dir{FS: w.disk, Path: w.disk.Path(volumeDir)})
	require.NoError(t, err)
	w.frames = found.Frames
	require.NotEqual(t, w.frames[0].File, w.frames[len(w.frames)-1].File)
	require.Len(t, w.ownFiles(), len(layout.JournalFiles)+2)
	return w
}

func (w *wreck) ownFiles() []string {
	return slices.DeleteFunc(w.names(), func(name string) bool { return !isVolumeFile(name) })
}

func isSetAside(name string) bool {
	return isVolumeFile(name) && !isJournal(name) && path.Base(name) != layout.VolumeFile
}

// frameHit returns the index of the frame that a blemish begins in, or -1.
func (w *wreck) frameHit(b blemish) int {
	return slices.IndexFunc(w.frames, func(f journalfile.Placed) bool {
		return layout.JournalFiles[f.File] == path.Base(b.name) && f.Position <= int64(b.from) && int64(b.from) < f.End
	})
}

// isPadding reports whether a byte lies among zeros, where one stands for many.
func (w *wreck) isPadding(name string, position int) bool {
	const reach = 32
	data := w.files[name]
	return len(bytes.Trim(data[max(position-reach, 0):min(position+reach, len(data))], "\x00")) == 0
}

func TestRotInAJournalChangesNothingOrIsPlacedAndCanBeRepaired(t *testing.T) {
	for _, c := range []struct {
		name                string
		powerLost, markLags bool
	}{{"killed", false, false}, {"power lost", true, false}, {"power lost, with the last sync unrecorded", true, true}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w, random := newWreck(t, c.powerLost, c.markLags), rand.New(rand.NewPCG(1, 0))
			verdicts := map[string]int{}
			for _, b := range w.flips(random) {
				verdict, err := w.checkRot(t, b, random)
				require.NoError(t, err, b.what)
				verdicts[verdict]++
			}
			require.Positive(t, verdicts[harmless])
			require.Positive(t, verdicts[reported])
			require.Equal(t, c.markLags, verdicts[passedForTorn] > 0)
			t.Logf("flips: %v", verdicts)
		})
	}
}

// flips lists one for each byte but most of the padding. A plain run takes a share of them, and
// always the first byte of each file and the last of the last frame.
func (w *wreck) flips(random *rand.Rand) (flips []blemish) {
	last := w.frames[len(w.frames)-1]
	for _, name := range w.ownFiles() {
		for position := range w.files[name] {
			odds := share(300, 1)
			if position == 0 || path.Base(name) == layout.JournalFiles[last.File] && int64(position) == last.End-1 {
				odds = 1
			} else if w.isPadding(name, position) {
				odds *= 64
			}
			if random.IntN(odds) == 0 {
				flips = append(flips, w.flip(name, position, random.IntN(8)))
			}
		}
	}
	return flips
}

// The verdicts on a flip.
const (
	harmless      = "harmless"
	reported      = "reported"
	passedForTorn = "passed for torn"
)

func (w *wreck) checkRot(t *testing.T, b blemish, random *rand.Rand) (verdict string, err error) {
	disk, unmount := w.with(t, b)
	defer unmount()
	frame := w.frameHit(b)
	if w.markLags && frame == len(w.frames)-1 {
		return passedForTorn, inspectVolume(trio, disk.Clone(), w.beforeLast, random)
	}
	if _, err := readLogs(trio, disk, w.left); err == nil && frame < 0 {
		return harmless, inspectVolume(trio, disk.Clone(), w.left, random)
	}
	if err := w.checkRefusals(disk, b); err != nil {
		return reported, err
	}
	return reported, w.checkRepair(disk, b)
}

// checkRefusals requires every way in to name the place, and to change no record.
func (w *wreck) checkRefusals(disk *simfs.FS, b blemish) error {
	member := &trio.logs[0]
	if isSetAside(b.name) {
		member = &trio.logs[2]
	}
	dir, options, before := disk.Path(dirOf(member)), on(disk, log.Options{}), disk.Files()
	found, verified := log.Verify(context.Background(), dir, options)
	if verified == nil && len(found.Damage) > 0 {
		verified = found.Damage[0]
	}
	_, read := log.Open(dir, on(disk, log.Options{ReadOnly: true}))
	_, alone := log.Open(dir, options)
	volume, inVolume := log.OpenVolume(disk.Path(volumeDir), trio.options)
	if inVolume == nil && isSetAside(b.name) { // which concerns one log only
		_, inVolume = volume.Open(member.name, options)
		_ = volume.Close() // it says that the log is left in the volume
	}
	for way, err := range map[string]error{"Verify": verified, "a reader": read, "a writer": alone, "the volume": inVolume} {
		damage, ok := errors.AsType[*log.CorruptionError](err)
		if !ok || damage.Path != disk.Path(b.name) || !w.places(damage, b) {
			return fmt.Errorf("%s does not place the damage, but says: %v", way, err) //nolint:errorlint // it may be nil
		}
	}
	for name, data := range disk.Files() {
		if !bytes.Equal(data, before[name]) && (name == b.name || !isSetAside(b.name)) {
			return fmt.Errorf("%s has changed", name)
		}
	}
	return checkLeaks(disk)
}

// places reports whether damage begins where the header or the frame does that has a blemish.
func (w *wreck) places(damage *log.CorruptionError, b blemish) bool {
	var start int64
	if frame := w.frameHit(b); frame >= 0 {
		start = w.frames[frame].Position
	} else if b.from >= journalfile.HeaderSize {
		start = journalfile.HeaderSize
	}
	return damage.Position == start && (damage.Length == 0 || int64(b.from) < start+damage.Length)
}

// checkRepair requires a warning, a copy of the damaged file, and a volume that works again.
func (w *wreck) checkRepair(disk *simfs.FS, b blemish) error {
	warnings, err := log.RepairVolume(disk.Path(volumeDir), trio.options)
	if damage, ok := errors.AsType[*log.CorruptionError](err); err != nil && (!ok || isJournal(damage.Path)) { // one log's is for Repair
		return fmt.Errorf("RepairVolume: %w", err)
	}
	losses := make([][]log.Loss, len(trio.logs))
	for i := range trio.logs {
		repaired, err := log.Repair(context.Background(), disk.Path(dirOf(&trio.logs[i])), on(disk, log.Options{}))
		if err != nil {
			return fmt.Errorf("Repair: %w", err)
		}
		warnings, losses[i] = append(warnings, repaired.Warnings...), repaired.Losses
	}
	if !slices.ContainsFunc(warnings, func(warning error) bool { return errors.Is(warning, log.ErrCorrupt) }) {
		return fmt.Errorf("no warning tells of the damage: %v", warnings)
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(disk.Files())), func(data []byte) bool { return bytes.Equal(data, b.contents) }) {
		return errors.New("the damaged file has not been kept")
	}
	volume, err := log.OpenVolume(disk.Path(volumeDir), trio.options)
	if err != nil {
		return fmt.Errorf("after the repair: %w", err)
	}
	for i, member := range trio.logs {
		l, openErr := volume.Open(member.name, on(disk, member.options))
		if openErr == nil {
			openErr = w.checkSurvivors(l, w.left.logs[i].promises[0], b, losses[i])
		}
		if openErr != nil {
			err = errors.Join(err, fmt.Errorf("%s after the repair: %w", member.name, openErr))
		}
	}
	return errors.Join(err, volume.Close(), checkLeaks(disk))
}

// atRisk returns the bytes that a blemish spoils, and that the segments may lack: those of a
// frame, or of a whole file. After a kill they lack only what a failed sync has dropped.
func (w *wreck) atRisk(b blemish) []byte {
	switch frame := w.frameHit(b); {
	case !w.powerLost && !isSetAside(b.name):
		return nil
	case frame >= 0:
		return w.files[b.name][w.frames[frame].Position:w.frames[frame].End]
	}
	return w.files[b.name]
}

// checkSurvivors requires the records that were written and no others, but for those at risk, and
// those that the repair has listed because their transaction may have lost its marker.
func (w *wreck) checkSurvivors(l *log.Log, promised promise, b blemish, losses []log.Loss) error {
	found, err := read(l, log.Earliest, log.ReadUncommitted)
	if err != nil {
		return err
	}
	var written []entry
	for _, batch := range promised.written {
		written = append(written, batch.entries...)
	}
	if i := slices.IndexFunc(found, func(e entry) bool { return !slices.Contains(written, e) }); i >= 0 {
		return fmt.Errorf("record %v was never written", found[i])
	}
	atRisk := w.atRisk(b)
	for _, e := range written {
		listed := slices.ContainsFunc(losses, func(loss log.Loss) bool {
			return loss.ProducerID != record.NoProducer && loss.Damage.Offset <= e.offset && e.offset < loss.Damage.EndOffset
		})
		if !listed && !slices.Contains(found, e) && !bytes.Contains(atRisk, []byte(e.value)) {
			return fmt.Errorf("record %v is lost", e)
		}
	}
	_, err = l.Append(numbered(0))
	return err
}
