package crashtest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"sync"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// An estate is what one host leaves to the next, beside the disk.
type estate struct {
	logs   []legacy
	doubts []commit // those of which no log has shown the outcome yet
	story  []string
}

func newEstate(plan *plan) estate {
	e := estate{logs: make([]legacy, len(plan.logs))}
	for i := range e.logs {
		e.logs[i] = newLegacy()
	}
	return e
}

// after returns the estate once a host has ended in some way.
func (e estate) after(event string, powerLost bool) estate {
	e.story, e.logs = append(slices.Clip(e.story), event), slices.Clone(e.logs)
	if powerLost {
		for i := range e.logs {
			e.logs[i].promises = e.logs[i].promises.afterPowerLoss()
		}
	}
	return e
}

// A host drives a volume. Each of its logs has a process, which keeps track of that log's
// promises, and the host adds those that span logs.
type host struct {
	plan   *plan
	disk   *simfs.FS
	random *rand.Rand
	// followsKill says that the disk came with changes that an earlier host has not synced.
	followsKill bool

	volume   *log.Volume // nil while closed, and then logs are opened alone
	openedAt int         // the last step of its opening
	members  []*process
	doubts   []commit
	refused  commit // the last that has failed, and can be tried again
	story    []string

	// stepping keeps beforeStep, which runs before each step of the disk, to one goroutine.
	stepping   sync.Mutex
	beforeStep func(simfs.Step)
	// interjection runs before each step too, but for its own.
	interjection func(simfs.Step)
	// faultIsNear, unless nil, says whether a fault may strike soon after a step.
	faultIsNear func(simfs.Step) bool
	unmount     func()
}

// newHost mounts the disk until stop.
func newHost(plan *plan, disk *simfs.FS, before estate, seed uint64) *host {
	h := &host{
		plan: plan, disk: disk, random: rand.New(rand.NewPCG(seed, 0)), followsKill: disk.Unsynced(),
		doubts: before.doubts, story: slices.Clip(before.story), unmount: disk.Mount(),
	}
	for i, legacy := range before.logs {
		profile := &plan.logs[i]
		h.members = append(h.members, &process{legacy: legacy, profile: profile, disk: disk, random: h.random, dir: dirOf(profile), host: h})
	}
	disk.BeforeStep(h.step)
	return h
}

func dirOf(member *profile) string { return path.Join(volumeDir, member.name) }

func (h *host) step(step simfs.Step) {
	h.stepping.Lock()
	if h.beforeStep != nil {
		h.beforeStep(step)
	}
	h.stepping.Unlock()
	for _, p := range h.members {
		p.interject()
	}
	if interjection := h.interjection; interjection != nil {
		h.interjection = nil
		interjection(step)
		h.interjection = interjection
	}
}

func (h *host) estate() estate {
	e := estate{doubts: h.doubts, story: h.story}
	for _, p := range h.members {
		e.logs = append(e.logs, p.legacy)
	}
	return e
}

func (h *host) tell(format string, args ...any) {
	h.story = append(h.story, fmt.Sprintf(format, args...))
}

func (h *host) explain(err error) error { return explain(err, h.story, h.disk) }

func (h *host) openLog(name string, options log.Options) (*log.Log, error) {
	if h.volume == nil {
		return log.Open(h.disk.Path(path.Join(volumeDir, name)), on(h.disk, options))
	}
	return h.volume.Open(name, on(h.disk, options))
}

func (h *host) openVolume() (err error) {
	h.tell("open the volume")
	h.volume, err = log.OpenVolume(h.disk.Path(volumeDir), h.plan.options)
	h.openedAt = h.disk.Steps()
	return err
}

// open opens a log unless it is open.
func (h *host) open(p *process) error {
	if p.log != nil {
		return nil
	}
	err := p.open()
	return errors.Join(err, h.resolveDoubts())
}

// openAll opens the volume, and its logs in any order.
func (h *host) openAll() error {
	if err := h.openVolume(); err != nil {
		return err
	}
	return h.openLogs()
}

func (h *host) openLogs() error {
	for _, i := range h.random.Perm(len(h.members)) {
		if err := h.open(h.members[i]); err != nil {
			return err
		}
	}
	return nil
}

func (h *host) opened() []*process {
	return slices.DeleteFunc(slices.Clone(h.members), func(p *process) bool { return p.log == nil })
}

// closeVolume closes the logs with it, which makes all that they hold durable.
func (h *host) closeVolume() error {
	return h.closeVolumeWith(func(p *process) { p.promises = promises{p.now().synced()} })
}

// closeVolumeWith calls closed for each log that was open, unless there is an error.
func (h *host) closeVolumeWith(closed func(*process)) error {
	h.tell("close the volume")
	err := h.volume.Close()
	for _, p := range h.opened() {
		p.log, p.txns = nil, nil
		if err == nil {
			closed(p)
		}
	}
	h.volume, h.refused = nil, nil
	if leak := checkLeaks(h.disk); leak != nil {
		return leak
	}
	if err != nil || wasFull(h.disk) { // which may keep a log from leaving
		return err
	}
	return h.checkPlain()
}

// checkPlain requires the logs of a closed volume to keep their promises without its files.
//
// A log whose own Close was killed, or failed, in its last sync looks plain to the volume, and
// may not be after a power loss. That costs no record, since the journal's files stay.
func (h *host) checkPlain() error {
	_, syncFailed := failedSync(h.disk, func(step simfs.Step) bool { return path.Base(step.Path) == layout.StateFile })
	end := ending{powerLost: !syncFailed && !h.followsKill, seed: h.random.Uint64()}
	image := end.of(h.disk)
	defer image.Mount()()
	for name := range image.Files() {
		if isVolumeFile(name) {
			if err := vfs.At(image.Root()).Remove(name); err != nil {
				return err
			}
		}
	}
	if _, err := readLogs(h.plan, image, h.estate().after("the journal is removed", end.powerLost)); err != nil {
		return broken("without the journal: %w", err)
	}
	return nil
}

// stop frees what the host holds, and writes nothing.
func (h *host) stop() {
	defer h.unmount()
	h.disk.BeforeStep(nil)
	h.disk.DieAt(1)
	for _, p := range h.opened() {
		_ = p.log.Close() // the disk is dead
	}
	if h.volume != nil {
		_ = h.volume.Close()
	}
}

// look is for all open logs, since work on one may park, sync or fail another.
func (h *host) look() error {
	for _, p := range h.opened() {
		if err := p.log.Stats().Err; err != nil {
			return err
		}
		if err := p.look(); err != nil {
			return fmt.Errorf("%s: %w", p.dir, err)
		}
		if err := p.checkNoMarkerIsOwed(); err != nil {
			return err
		}
	}
	if h.volume != nil {
		return h.volume.Stats().Err
	}
	return nil
}

// checkNoMarkerIsOwed fails if the log has yet to end a transaction, as on a full disk. The
// marker will take an offset that the model does not expect.
func (p *process) checkNoMarkerIsOwed() error {
	for _, id := range p.now().written.openLocal() {
		if !p.now().replicated && !slices.ContainsFunc(p.txns, func(t localTxn) bool { return t.id == id }) {
			return fmt.Errorf("%s has left transaction %d open", p.dir, id)
		}
	}
	return nil
}

// take takes actions in order, until one fails.
func (h *host) take(actions ...hostAction) error {
	for _, act := range actions {
		if err := act(h); err != nil {
			return err
		}
		if err := h.look(); err != nil {
			return err
		}
	}
	return nil
}

// act takes one of the plan's actions.
func (h *host) act() error { return h.plan.actions[h.random.IntN(len(h.plan.actions))](h) }

// live opens the volume and takes a number of actions, which open the logs that they need.
func (h *host) live(actions int) error {
	return h.take(randomActions(actions)...)
}
