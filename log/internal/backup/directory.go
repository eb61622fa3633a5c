package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/logcopy"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
)

// A directory is a run that copies many logs, in rounds. Each round fixes a cut and stages the
// logs up to it. Another follows if the source has moved on too far meanwhile, and has little
// left to copy.
type directory struct {
	*run
	source             vfs.Dir
	isVolume, isKafkas bool
	broker             *broker // nil unless the source is the directory of Strake's
	old                *survey
	first              []string // the logs that the source had when the run began
	copiers            map[string]*logRun
	// staged has the logs of the last round, and doomed the copies to prune, in order.
	staged, doomed []string
}

// A logRun is one log's share of the rounds.
type logRun struct {
	*logcopy.Copier
	name string
	// isHurried says that cleaning has overtaken an earlier round.
	isHurried bool
}

// After maxRounds a run gives up on a cut that cleaning has not overtaken. So it does once the
// further rounds have taken as long as the first, and at least the patience.
const (
	maxRounds = 20
	patience  = time.Minute
)

// Directory copies the logs in source.
func Directory(ctx context.Context, job *Job, source vfs.Dir) (seam.CopyReport, error) {
	d := &directory{run: newRun(ctx, job), source: source, copiers: make(map[string]*logRun)}
	d.report.IsDirectory = true
	err := steps.InOrder(ctx.Err, func() error { return checkApart(source, job.Destination) }, d.recognise, d.copyAll)
	return d.report, errors.Join(err, d.broker.close())
}

func (d *directory) recognise() error {
	names, err := d.source.List()
	if err != nil {
		return err
	}
	d.isVolume = slices.ContainsFunc(names, layout.IsVolumeFile)
	d.isKafkas = slices.ContainsFunc(names, func(name string) bool {
		return name == layout.BrokerMetaFile || name == layout.RecoveryPointsFile || name == layout.LogStartsFile
	})
	found, err := d.list()
	if err != nil {
		return err
	}
	if len(found.names) == 0 {
		return d.errNoLogs()
	}
	if err := d.checkNoNode(found.names); err != nil {
		return err
	}
	d.first = found.names
	if len(found.others) > 0 {
		d.warn(describeOthers(d.source, found.others))
	}
	for _, size := range found.sizes {
		d.progress.Total += size
	}
	if slices.Contains(found.names, catalogLog) {
		d.broker, err = openBroker(d, slices.Contains(found.names, transactionsLog))
	}
	return err
}

// checkNoNode refuses the directory of a cluster's node. That has only some partitions, and its
// replicas are at no common point, so the copy could serve neither alone nor as the node.
func (d *directory) checkNoNode(logs []string) error {
	for _, name := range logs {
		above, isCatalog := strings.CutSuffix(name, catalogLog)
		if !isCatalog {
			continue
		}
		if isNode, _ := d.source.Has(filepath.Join(above, layout.InternalDir, layout.MemberFile)); isNode {
			return fmt.Errorf("%s is the directory of a cluster's node, and a copy could serve neither alone nor as that node; "+
				"back up its partitions' directories one by one, or copy the topics with 'strake mirror'", d.source.Join(above))
		}
	}
	return nil
}

func (d *directory) errNoLogs() error {
	return fmt.Errorf("%w: %s is no log, and holds none", load.ErrNotLog, d.source.Path)
}

func (d *directory) copyAll() (err error) {
	if err := d.checkDestination(); err != nil {
		return err
	}
	existed, err := d.Destination.Has(".")
	if err != nil {
		return err
	}
	lock, err := state.AcquireVolume(d.Destination)
	if errors.Is(err, state.ErrLocked) {
		return fmt.Errorf("%w: another backup, a broker or a volume has %s", state.ErrLocked, d.Destination.Path)
	} else if err != nil {
		return err
	}
	defer func() {
		if err != nil && !existed {
			removeIfOnly(d.Destination, layout.VolumeFile)
		}
		err = errors.Join(err, lock.Release())
	}()
	stage := func() error {
		return steps.InOrder(d.survey, d.keepPrivate, d.stageRounds, d.noteRemoved, d.Destination.Sync)
	}
	return steps.InOrder(func() error { return d.area.Update(d.ctx, false, stage) }, d.tellKafka, d.prune)
}

// keepPrivate has a new backup readable only by those who may read all of its source.
func (d *directory) keepPrivate() error {
	if len(d.old.copies) == 0 {
		for _, name := range append(d.first, ".") {
			d.Destination.KeepAsPrivateAs(vfs.At(d.source.Join(name)))
		}
	}
	return nil
}

// checkDestination comes before anything is made there. One that has an area is a backup's, and
// may not be in order until that has been switched.
func (d *directory) checkDestination() error {
	names, err := staging.ListSorted(d.Destination)
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(names, staging.ShowsLog):
		return errOneLog(d.Destination)
	case slices.Contains(names, layout.BackupStageDir) && slices.Contains(names, layout.VolumeFile):
		return nil
	}
	_, err = surveyCopies(d.Destination)
	return err
}

// survey refuses the backup of another source, which is one that has no log of this one's. A
// broker is known by its catalog.
func (d *directory) survey() (err error) {
	if d.old, err = surveyCopies(d.Destination); err != nil || len(d.old.copies) == 0 {
		return err
	}
	if d.Restore {
		return staging.Refuse(d.Destination, "it holds logs")
	}
	d.planRecheck(d.old.bytes)
	names := slices.Sorted(maps.Keys(d.old.copies))
	if slices.Contains(names, catalogLog) {
		names = []string{catalogLog}
	}
	isSources := func(name string) bool {
		dir := vfs.At(d.source.Join(name))
		exists, _ := dir.Has(".") // which it cannot be known to, after an error
		return exists && d.old.copies[name].Is(staging.ReadOrigin(dir))
	}
	for _, name := range d.old.alone { // which pruning must not take for a log that the source once had
		if from := d.old.copies[name].Path; !isSources(name) && from != d.source.Real().Join(name) {
			return staging.Refuse(d.Destination, fmt.Sprintf("%q in it is the backup of another log, %s", name, from))
		}
	}
	if slices.ContainsFunc(names, isSources) {
		return nil
	}
	return staging.Refuse(d.Destination, fmt.Sprintf("it is the backup of another source, or of one that has been made anew: it has %s, and %s has not",
		d.old.copies[names[0]].Path, d.source.Path))
}

func (d *directory) stageRounds() error {
	began, deadline := time.Now(), time.Time{}
	for round := 1; ; round++ {
		err := d.stageRound()
		if round == 1 {
			deadline = time.Now().Add(max(time.Since(began), patience))
		}
		isOvertaken := func(name string) bool { return d.copiers[name].Outcome().Overtaken }
		mayImprove := err == nil && time.Now().Before(deadline) && slices.ContainsFunc(d.staged, isOvertaken)
		if round < maxRounds && (mayImprove || errors.Is(err, errCutLost)) {
			continue
		}
		if err != nil {
			return err
		}
		if len(d.staged) == 0 {
			return d.errNoLogs()
		}
		for _, name := range d.staged {
			d.note(d.copiers[name].Outcome())
			if isOvertaken(name) {
				d.warn(fmt.Errorf("%s was cleaned beyond the backup's end at each of %d attempts, so a key that was written again since may be missing", name, round))
			}
		}
		return nil
	}
}

func (d *directory) stageRound() error {
	cut, err := d.fixCut()
	if err != nil {
		return err
	}
	first, last := d.order(cut)
	if err := d.stageLogs(first, cut); err != nil {
		return err
	}
	if d.broker != nil {
		if err := d.broker.dropDeleted(cut); err != nil {
			return err
		}
	}
	if err := d.stageLogs(last, cut); err != nil {
		return err
	}
	d.staged = nil
	for _, name := range slices.Sorted(maps.Keys(d.copiers)) {
		if end := cut[name]; end != nil && !end.isGone {
			d.staged = append(d.staged, name)
		} else if err := d.copiers[name].Discard(); err != nil {
			return err
		}
	}
	return nil
}

// order puts the logs that cleaning has overtaken before the others. A broker's catalog and
// transactions must know what has become of all others, and so come last.
func (d *directory) order(cut map[string]*cutPoint) (first, last []*logRun) {
	var rest []*logRun
	for _, name := range slices.Sorted(maps.Keys(cut)) {
		c := d.copiers[name]
		if c == nil {
			opts := d.optionsFor(name)
			opts.Size, opts.MayReplace, opts.IsUpkeep = cut[name].size, d.Prune, upkeepOf(name)
			c = &logRun{Copier: logcopy.New(d.ctx, opts), name: name}
			d.copiers[name] = c
		}
		switch {
		case d.broker != nil && (name == catalogLog || name == transactionsLog):
			last = append(last, c)
		case c.isHurried:
			first = append(first, c)
		default:
			rest = append(rest, c)
		}
	}
	return append(first, rest...), last
}

// stageLogs goes on after errCutLost, since the next round keeps what it stages.
func (d *directory) stageLogs(logs []*logRun, cut map[string]*cutPoint) error {
	hurried := slices.IndexFunc(append(slices.Clip(logs), new(logRun)), func(c *logRun) bool { return !c.isHurried })
	workers := staging.Workers(len(logs), hurried)
	var lost atomic.Pointer[error]
	err := steps.InParallel(len(logs), workers, func(i int) error {
		c, end := logs[i], cut[logs[i].name]
		err := end.failure
		if err == nil {
			err = d.stageLog(c, end, max(pinBudget()/workers, 1))
		}
		c.isHurried = c.isHurried || c.Outcome().Overtaken
		if err != nil {
			err = d.excuse(c.name, end, err)
		}
		if errors.Is(err, errCutLost) {
			lost.Store(&err)
			return nil
		}
		return err
	})
	return cmp.Or(err, *cmp.Or(lost.Load(), new(error)))
}

func (d *directory) stageLog(c *logRun, end *cutPoint, maxPins int) (err error) {
	source, err := d.Open(d.source.Join(c.name))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	stage := func() error { return c.Stage(source, end.cursors, end, maxPins) }
	if _, isCopied := d.old.copies[c.name]; !isCopied {
		// Its stage keeps writers away from the place until the switch.
		return steps.InOrder(c.MakeStage, stage)
	}
	lock, err := state.Acquire(d.placeOf(c.name))
	if err != nil {
		return err
	}
	err = stage()
	if failure, ok := errors.AsType[staging.Refusal](err); ok && failure.IsOtherLog {
		failure.Reason += "; remove that copy, or prune it"
		err = failure
	}
	return errors.Join(err, lock.Release())
}

// excuse drops the failure of a log that has been removed meanwhile.
func (d *directory) excuse(name string, end *cutPoint, failure error) (err error) {
	switch _, isRefusal := errors.AsType[staging.Refusal](failure); {
	case d.ctx.Err() != nil:
		return d.ctx.Err()
	case end.topic != nil:
		end.isGone, err = d.broker.catalog.hasLost(d.ctx, end.topic)
	case !isRefusal && name != catalogLog:
		end.isGone = d.isRemoved(name)
	}
	if end.isGone {
		return err
	}
	return failure
}

func (d *directory) isRemoved(name string) bool {
	source, err := d.Open(d.source.Join(name))
	if err == nil {
		_, err = source.Look(d.ctx)
		_ = source.Close() // it was only read
	}
	names, _ := vfs.At(d.source.Join(name)).List() // one that cannot be listed has another error
	return errors.Is(err, logcopy.ErrRemoved) || (errors.Is(err, fs.ErrNotExist) || errors.Is(err, load.ErrNotLog)) && !holdsLog(names)
}

// tellKafka records the log starts, which Kafka keeps beside its partitions.
func (d *directory) tellKafka() error {
	if !d.isKafkas {
		return nil
	}
	var entries []string
	for _, name := range d.staged {
		if topic, partition, ok := layout.Partition(name); ok && filepath.Base(name) == name {
			entries = append(entries, fmt.Sprintf("%s %d %d", topic, partition, d.copiers[name].Outcome().Offsets.LogStart))
		}
	}
	return d.Destination.Replace(layout.LogStartsFile, checkpoint.Format(entries))
}
