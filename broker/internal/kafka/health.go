package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log"
)

// storePatience bounds how long an object store that is down holds up changes to
// topics, in each attempt to finish a deletion.
const storePatience = 10 * time.Second

// Health returns what keeps the broker from taking writes, and starts to reopen
// each log that has failed or is offline. It visits every log, so the node itself
// calls it only after [Node.notice] has seen a failure.
func (n *Node) Health() error {
	if n.volumeState().failed {
		// That is the trouble of every log, and they are reopened together.
		n.reopen("volume", n.recoverCatalog)
		return n.catalog.Check()
	}
	var problems []error
	if err := n.catalog.Check(); err != nil {
		problems = append(problems, err)
		if errors.Is(err, log.ErrFailed) || errors.Is(err, broker.ErrOffline) {
			n.reopen("catalog", n.recoverCatalog)
		}
	}
	problems = append(problems, n.scope.health())
	for _, t := range n.catalog.Topics() {
		for p := range t.Replicas {
			tp := broker.TopicPartition{Topic: t.Name, Partition: int32(p)}
			l, err := n.catalog.Log(tp.Topic, tp.Partition)
			if err == nil {
				err = l.Stats().Err
			}
			if errors.Is(err, broker.ErrOffline) || errors.Is(err, log.ErrFailed) {
				if l != nil { // the catalog's own error names the partition
					err = fmt.Errorf("%s: %w", tp, err)
				}
				problems = append(problems, err)
				n.reopen(tp.String(), func(context.Context) error { return n.reopenPartition(tp) })
			}
		}
	}
	return errors.Join(problems...)
}

// notice has KeepTime look for the failed log behind an error. One that is offline
// is being reopened already.
func (n *Node) notice(err error) {
	if errors.Is(err, log.ErrFailed) && !isOffline(err) {
		n.suspect.Store(true)
	}
}

// A volumeState is the catalog's volume, which may be nil, at one moment.
type volumeState struct {
	volume *log.Volume
	failed bool
}

func (n *Node) volumeState() volumeState {
	v := n.catalog.Volume()
	return volumeState{v, v != nil && v.Stats().Err != nil}
}

// noticeVolume has KeepTime look at the logs if the volume has changed since it was in
// a state. A checkpoint may have failed it, which no request meets. Or it has been
// replaced, which has closed the coordinators' logs.
func (n *Node) noticeVolume(was volumeState) volumeState {
	now := n.volumeState()
	if now != was {
		n.suspect.Store(true)
	}
	return now
}

func isOffline(err error) bool { return errors.Is(err, broker.ErrOffline) }

// noticeEvents returns a [log.Options.OnEvent] for the failures that no request
// meets. It also calls next, unless that is nil.
func (n *Node) noticeEvents(next func(log.Event)) func(log.Event) {
	return func(e log.Event) {
		if failure, ok := e.(log.BackgroundFailure); ok {
			n.notice(failure.Err)
		}
		if next != nil {
			next(e)
		}
	}
}

func (n *Node) reopen(name string, attempt func(context.Context) error) {
	n.retries.start("reopen "+name, func(ctx context.Context) error {
		err := attempt(ctx)
		if err == nil {
			n.logger.Info("a log that had failed or was offline is served again", "log", name)
		}
		return err
	})
}

func (n *Node) reopenPartition(tp broker.TopicPartition) error {
	err := n.catalog.Reopen(tp.Topic, tp.Partition)
	if isGone(err) || errors.Is(err, broker.ErrNotHosted) {
		return nil
	}
	return err
}

// finishChangesLater is for after a change to the catalog that may have left something undone.
func (n *Node) finishChangesLater() { n.retries.start("finish changes to topics", n.recoverCatalog) }

func (n *Node) recoverCatalog(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	return n.catalog.Recover(ctx)
}

// isGone reports whether the catalog has said that there is no such partition.
func isGone(err error) bool {
	return errors.Is(err, broker.ErrUnknownTopic) || errors.Is(err, broker.ErrUnknownPartition)
}
