//go:build kafka

package interop

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// restart reopens each side's own directory.
func restart(r *run, d dice) error {
	if d.oneIn(3) {
		return r.losingNothing(r.crashBoth, r.open, r.catchUp)
	}
	return r.losingNothing(r.closeBoth, r.open)
}

// handOver gives each side the other's directory. Since it is handed back
// later, Strake also meets its own files after Kafka's deletions and truncations.
func handOver(r *run, d dice) error {
	stop := pick(d, r.closeBoth, r.crashBoth)
	if d.oneIn(40) {
		stop = r.killBoth
	}
	return r.losingNothing(stop, func() error { return r.swap(d) }, r.verify, r.forgetCleaning, r.open, r.catchUp)
}

func (r *run) swap(d dice) error {
	// Strake's directory may have a marker that Kafka wrote long ago. Kafka's may
	// have lost its own, but cannot have gained one.
	kafkaMarker, strakeMarker := d.oneIn(2), d.oneIn(2)
	r.note("swap directories; clean-shutdown marker kept in Kafka's: %t, put in Strake's: %t", kafkaMarker, strakeMarker)
	r.tally["hand-over"]++
	err := setMarker(r.strake.dir, strakeMarker)
	if !kafkaMarker {
		err = errors.Join(err, setMarker(r.kafka.dir, false))
	}
	r.kafka.dir, r.strake.dir = r.strake.dir, r.kafka.dir
	return err
}

// catchUp is the leader telling both sides the high watermark. Kafka does not
// learn it from Strake's files, and those may lag after a kill.
func (r *run) catchUp() error {
	loaded, err := ask[state](r, &r.kafka, "state", args{})
	return errors.Join(err, r.must("setHighWatermark", args{Offset: max(loaded.Result.Offsets.HighWatermark, r.state.Offsets.HighWatermark)}))
}

// forgetCleaning has Kafka's cleaner start over, as Strake's does in a directory
// that it takes over.
func (r *run) forgetCleaning() error {
	return os.RemoveAll(filepath.Join(filepath.Dir(r.kafka.dir), "cleaner-offset-checkpoint"))
}

// takeOverStale gives both sides the directory of a Kafka that died with its
// checkpoints out of date.
func takeOverStale(r *run, _ dice) error {
	r.note("Kafka dies without a checkpoint, and both get its directory")
	r.tally["take-over with stale checkpoints"]++
	from, to := filepath.Dir(r.kafka.dir), filepath.Dir(r.strake.dir)
	if err := errors.Join(r.tell(&r.kafka, "abandon", args{}), r.tell(&r.strake, "close", args{}), os.RemoveAll(to)); err != nil {
		return err
	}
	if output, err := exec.CommandContext(r.ctx, "cp", "-Rp", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return inOrder(r.verify, r.forgetCleaning, r.open)
}

func checkpoint(r *run, _ dice) error {
	r.note("Kafka writes its checkpoints")
	return r.tell(&r.kafka, "checkpoint", args{})
}

// losingNothing goes through stages that stop both sides and open them again.
func (r *run) losingNothing(stages ...func() error) error {
	before, resets := r.state.Offsets, r.tally["reset"]
	if err := inOrder(append(stages, r.compareState)...); err != nil {
		return err
	}
	if after := r.state.Offsets; after.LogEnd != before.LogEnd || after.LogStart != before.LogStart && r.tally["reset"] == resets {
		return fmt.Errorf("both sides went from %+v to %+v", before, after)
	}
	return nil
}

func (r *run) closeBoth() error { return r.must("close", args{}) }

// crashBoth kills Strake. Kafka only lets go of its log, which leaves the same
// files as a kill because it does nothing between requests, and spares a new JVM.
func (r *run) crashBoth() error {
	r.note("crash")
	r.tally["Strake killed"]++
	return errors.Join(r.tell(&r.kafka, "checkpoint", args{}), r.tell(&r.kafka, "abandon", args{}), r.kill(&r.strake))
}

func (r *run) killBoth() error {
	r.note("kill")
	r.tally["both killed"]++
	return errors.Join(r.tell(&r.kafka, "checkpoint", args{}), r.kill(&r.kafka), r.kill(&r.strake))
}

// verify wants no damage reported in either directory.
func (r *run) verify() error {
	return errors.Join(
		r.tell(&r.strake, "verify", args{Dir: r.strake.dir}),
		r.tell(&r.strake, "verify", args{Dir: r.kafka.dir}))
}

func setMarker(dir string, present bool) error {
	marker := filepath.Join(filepath.Dir(dir), cleanShutdownFile)
	if present {
		return os.WriteFile(marker, []byte(`{"version":0,"brokerEpoch":-1}`), 0o644)
	}
	return os.RemoveAll(marker)
}

var handOverSteps = slices.Concat(everydaySteps, []stepKind{{10, handOver}, {1, takeOverStale}, {2, checkpoint}})
