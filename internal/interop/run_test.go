//go:build kafka

package interop

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/record"
)

const startTime = 1_700_000_000_000

// A side is Kafka or Strake, in a process of its own, and the partition
// directory that it works on.
type side struct {
	start  func(context.Context) (*Driver, error)
	driver *Driver
	dir    string
}

// A rig runs one history after another on the same two processes.
type rig struct {
	ctx           context.Context
	scratch       string
	kafka, strake side
	// cutProducers says that the last step has dropped a producer's batch from the log's end.
	cutProducers bool
	// tally counts requests, refusals and listed differences, by name.
	tally map[string]int
}

// A run is a history under way.
type run struct {
	*rig
	settings settings
	now      int64
	epoch    int32
	// leading is false from anything that a leader does not do until the next epoch.
	leading bool
	// state and stored are Kafka's, as of the end of the last step.
	state  state
	stored []record.Batch
	// lastStableRounded says that Kafka's last stable offset has moved to the base of a batch.
	lastStableRounded bool
	// sent holds the batches of idempotent producers that both sides wrote.
	sent []sentBatch
	// reloadedAt is the log end when producer state was last read back from disk.
	reloadedAt int64
	// reloaded says that this happened since the last comparison.
	reloaded bool
	// reloadTime is when it happened, and appendTimes when each producer last wrote.
	reloadTime  int64
	appendTimes map[int64]int64
	// written holds the log's batches as first stored, those since deleted included.
	written []record.Batch
	// transcript is put into words only if the history fails.
	transcript []func() string
}

type sentBatch struct {
	batch record.Batch
	where appended
}

// An outcome is what one side made of a request.
type outcome[T any] struct {
	Result  T
	Refusal string
}

// play runs a history from empty directories. It returns the first difference,
// and the number of steps taken.
func (g *rig) play(h history) (r *run, taken int, err error) {
	r = &run{rig: g, settings: h.settings, now: startTime, appendTimes: map[int64]int64{}}
	if err := inOrder(g.resetBoth, r.open, r.compareState); err != nil {
		return r, 0, err
	}
	for i, step := range h.steps {
		d := newDice(step.seed)
		r.now += 100 * pick[int64](d, 0, 1, 1, 2, 5, 5, 10, 30)
		if err := inOrder(r.expireProducers, func() error { return step.kind.take(r, d) }, r.compareState); err != nil {
			return r, i + 1, err
		}
	}
	return r, len(h.steps), r.compareEverything()
}

func inOrder(stages ...func() error) error {
	for _, stage := range stages {
		if err := stage(); err != nil {
			return err
		}
	}
	return nil
}

func (g *rig) resetBoth() error { return errors.Join(g.reset(&g.kafka), g.reset(&g.strake)) }

// reset gives a side a new data directory that looks like a broker's.
func (g *rig) reset(s *side) (err error) {
	if s.driver == nil {
		s.driver, err = s.start(g.ctx)
	} else {
		// This fails, harmlessly, if the last history ended with the log closed.
		_ = s.driver.Call("log.close", args{}, nil)
	}
	if err != nil {
		return err
	}
	parent, err := os.MkdirTemp(g.scratch, "data")
	if err != nil {
		return err
	}
	if s.dir != "" {
		if err := os.RemoveAll(filepath.Dir(s.dir)); err != nil {
			return err
		}
	}
	s.dir = filepath.Join(parent, topic+"-0")
	return os.WriteFile(filepath.Join(parent, layout.BrokerMetaFile), []byte("version=1\nnode.id=1\n"), 0o644)
}

// kill ends a side's process with SIGKILL, and starts another.
func (r *run) kill(s *side) (err error) {
	s.driver.Kill()
	s.driver, err = s.start(r.ctx)
	return err
}

func (r *run) open() error {
	r.note("open")
	r.leading, r.reloaded, r.reloadedAt = false, true, r.state.Offsets.LogEnd
	return errors.Join(
		r.tell(&r.kafka, "open", args{Dir: r.kafka.dir, Config: r.settings.config}),
		r.tell(&r.kafka, "expireProducers", args{}),
		r.tell(&r.strake, "open", args{Dir: r.strake.dir, Config: r.settings.config}))
}

func (r *run) note(format string, a ...any) {
	at := r.now - startTime
	r.transcript = append(r.transcript, func() string { return fmt.Sprintf("%6d ms  %s\n", at, fmt.Sprintf(format, a...)) })
}

// tell sends one side a request that must succeed.
func (r *run) tell(s *side, op string, a args) error {
	a.Now = r.now
	return s.driver.Call("log."+op, a, nil)
}

// ask sends one side a request that it may refuse.
func ask[T any](r *run, s *side, op string, a args) (o outcome[T], err error) {
	a.Now = r.now
	err = s.driver.Call("log."+op, a, &o.Result)
	if thrown, ok := errors.AsType[*Exception](err); ok && thrown.Name != unexpectedError {
		return outcome[T]{Refusal: thrown.Name}, nil
	}
	return o, err
}

func askBoth[T any](r *run, op string, a args) (kafka, strake outcome[T], err error) {
	kafka, kafkaErr := ask[T](r, &r.kafka, op, a)
	strake, strakeErr := ask[T](r, &r.strake, op, a)
	r.tally[op]++
	if kafka.Refusal != "" {
		r.tally[op+" refused: "+kafka.Refusal]++
	}
	return kafka, strake, errors.Join(kafkaErr, strakeErr)
}

// same sends both sides a request, and wants one outcome.
func same[T any](r *run, op string, a args) (outcome[T], error) {
	kafka, strake, err := askBoth[T](r, op, a)
	if err == nil && !reflect.DeepEqual(kafka, strake) {
		err = differ(op+a.String(), kafka, strake)
	}
	return kafka, err
}

// do makes a change on both sides, and reports whether they accepted it.
func (r *run) do(op string, a args) (accepted bool, err error) {
	r.note("%s%v", op, a)
	o, err := same[struct{}](r, op, a)
	return err == nil && o.Refusal == "", err
}

// must makes a change that neither side may refuse.
func (r *run) must(op string, a args) error {
	accepted, err := r.do(op, a)
	if err == nil && !accepted {
		return fmt.Errorf("both sides refused %s%v", op, a)
	}
	return err
}

func differ(what string, kafka, strake any) error {
	return fmt.Errorf("%s\n Kafka:  %+v\n Strake: %+v", what, kafka, strake)
}
