package host

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

// retryInterval is how often the keeper takes up what has failed.
const retryInterval = time.Second

// A keeper is the goroutine that makes and removes logs.
type keeper struct {
	host    *Host
	offered signal
	// kept is the last image that it is through with, and moved tells the roles of that. served is
	// the last for which they have then looked at the new logs.
	kept, served mark
	moved        signal

	mu       sync.Mutex
	image    *control.Image
	renewals []*slot

	// The rest belongs to the goroutine.

	// done has the topics as the catalog has them, and nil for those that it had at the start.
	done map[string]*control.Topic
	// failing has the names under which a failure has been logged.
	failing map[string]bool
}

func newKeeper(h *Host) *keeper {
	return &keeper{host: h, offered: newSignal(), moved: newSignal(), done: map[string]*control.Topic{}, failing: map[string]bool{}}
}

func (k *keeper) offer(image *control.Image) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.image = image
	k.offered.raise()
}

// renew has a replica's logs set aside, and empty ones made.
func (k *keeper) renew(s *slot) {
	s.renewing.Store(true)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.renewals = append(k.renewals, s)
}

// logs returns those of a replica, or why they are not open. Any goroutine may call it.
func (k *keeper) logs(id control.PartitionID) ([]*log.Log, error) {
	if id == control.CoordinatorID {
		return k.host.Own.Logs()
	}
	l, err := k.host.Catalog.Log(id.Topic, id.Index)
	if err != nil {
		return nil, err
	}
	// The catalog may have failed to delete an earlier topic with the name.
	if _, err := k.host.Catalog.TopicName(id.TopicID); err != nil {
		return nil, err
	}
	return []*log.Log{l}, nil
}

func (k *keeper) run(ctx context.Context) {
	for _, t := range k.host.Catalog.Topics() {
		k.done[t.Name] = nil
	}
	ticker := time.NewTicker(retryInterval)
	defer ticker.Stop()
	for {
		// Renewals wait for the ticker, so that one which fails is not tried in a tight loop.
		var renewals []*slot
		select {
		case <-ctx.Done():
			return
		case <-k.offered:
		case <-ticker.C:
			k.mu.Lock()
			renewals, k.renewals = k.renewals, nil
			k.mu.Unlock()
		}
		k.mu.Lock()
		image := k.image
		k.mu.Unlock()
		if image == nil {
			continue
		}
		k.keep(ctx, image)
		for _, s := range renewals {
			k.renewNow(ctx, image, s)
		}
		if image.Index > k.kept.get() || len(renewals) > 0 {
			k.kept.set(image.Index)
			k.moved.raise()
		}
	}
}

// keep deletes first, which frees room and names.
func (k *keeper) keep(ctx context.Context, image *control.Image) {
	for name := range k.done {
		if image.Topics[name] == nil && k.note(name, k.delete(ctx, name)) {
			delete(k.done, name)
		}
	}
	coordinator := image.Partition(control.CoordinatorID)
	k.note(control.Coordinator, k.host.Own.keep(ctx, slices.Contains(coordinator.Replicas, k.host.Self), coordinator.IsSafe(k.host.Self)))
	for name, t := range image.Topics {
		done := k.done[name]
		if name == control.Coordinator || done == t || ctx.Err() != nil {
			continue
		}
		k.done[name] = nil
		if isSameForCatalog(done, t) || k.note(name, k.host.Catalog.Apply(ctx, t.ForCatalog())) {
			k.done[name] = t
		}
	}
}

func (k *keeper) delete(ctx context.Context, name string) error {
	t, err := k.host.Catalog.Topic(name)
	if errors.Is(err, broker.ErrUnknownTopic) {
		return nil
	} else if err != nil {
		return err
	}
	return k.host.Catalog.Apply(ctx, broker.Topic{Name: name, ID: t.ID})
}

func isSameForCatalog(a, b *control.Topic) bool {
	return a != nil && a.ID == b.ID && maps.Equal(a.Settings, b.Settings) &&
		slices.EqualFunc(a.Partitions, b.Partitions, func(p, q control.Partition) bool { return slices.Equal(p.Replicas, q.Replicas) })
}

// renewNow looks once more whether another replica leads, with all that this one may have.
func (k *keeper) renewNow(ctx context.Context, image *control.Image, s *slot) {
	defer s.renewing.Store(false)
	h, p := k.host, image.Partition(s.id)
	if p == nil || p.IsSafe(h.Self) || len(p.InSync) == 0 || !h.has(s) {
		return
	}
	var aside string
	var err error
	if s.id == control.CoordinatorID {
		aside, err = h.Own.renew(ctx)
	} else {
		aside, err = seam.Renew(ctx, h.Catalog, s.id.Topic, s.id.Index)
	}
	if k.note(s.id.String(), err) {
		h.Logger.Warn("a replica is being copied again from its leader", "partition", s.id.String(), "set_aside", aside)
	}
}

// has reports whether a slot has not been unassigned.
func (h *Host) has(s *slot) bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.slots[broker.TopicPartition{Topic: s.id.Topic, Partition: s.id.Index}] == s
}

// note logs the first of a run of failures, and reports success.
func (k *keeper) note(name string, err error) bool {
	if err == nil {
		delete(k.failing, name)
		return true
	}
	k.host.Failed(err)
	if !k.failing[name] {
		k.failing[name] = true
		k.host.Logger.Error("cannot make the logs what the cluster has decided, and will keep trying", "of", name, "error", err)
	}
	return false
}
