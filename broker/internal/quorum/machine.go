package quorum

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/link"
)

// A machine is Raft's state machine, and has the latest image. After a start that is an old one,
// until Raft has replayed its log.
type machine struct {
	roster *link.Roster
	fail   func(error)
	// broken says that a command could not be read, so no later one may be applied. Only Raft's
	// goroutine uses it.
	broken error

	mu      sync.Mutex
	image   *control.Image
	changed chan struct{} // closed when image is replaced
}

// An Outcome is what a command that was not refused has left.
type Outcome struct {
	Index          uint64 `json:"index"`
	NextProducerID int64  `json:"next_producer_id"`
}

func newMachine(config Config) *machine {
	return &machine{roster: config.Link.Roster, fail: config.Fail, image: new(control.Image), changed: make(chan struct{})}
}

// Image returns the latest.
func (m *machine) Image() *control.Image {
	image, _ := m.Watch()
	return image
}

// Watch returns the latest image, and a channel that is closed when there is a later one.
func (m *machine) Watch() (*control.Image, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.image, m.changed
}

// Await returns the first image that it finds to be as wanted.
func (m *machine) Await(ctx context.Context, isWanted func(*control.Image) bool) (*control.Image, error) {
	for {
		image, changed := m.Watch()
		if isWanted(image) {
			return image, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// AwaitIndex returns an image that has the command with an index.
func (m *machine) AwaitIndex(ctx context.Context, index uint64) (*control.Image, error) {
	return m.Await(ctx, func(image *control.Image) bool { return image.Index >= index })
}

func (m *machine) publish(next *control.Image) {
	old := m.Image()
	for id, n := range next.Nodes {
		if old.Nodes[id] != n && !n.Removed { // see shutOutRemoved
			m.roster.Learn(identity(n))
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.image = next
	close(m.changed)
	m.changed = make(chan struct{})
}

// Apply implements [raft.FSM]. It returns an [Outcome] or an error.
func (m *machine) Apply(entry *raft.Log) any {
	command, err := control.Decode[control.Command](entry.Data)
	if err != nil && m.broken == nil {
		m.broken = fmt.Errorf("command %d of the cluster: %w", entry.Index, err)
		m.fail(m.broken)
	}
	if m.broken != nil {
		return m.broken
	}
	if entry.Index <= m.Image().Index { // see Restore
		return errNotController
	}
	next, err := m.Image().Apply(entry.Index, command)
	m.publish(next)
	if err != nil {
		return err
	}
	return Outcome{next.Index, next.NextProducerID}
}

// Snapshot implements [raft.FSM].
func (m *machine) Snapshot() (raft.FSMSnapshot, error) { return snapshot{m.Image()}, m.broken }

// Restore implements [raft.FSM].
func (m *machine) Restore(stored io.ReadCloser) error {
	data, err := io.ReadAll(stored)
	if err != nil {
		return err
	}
	image, err := control.Decode[*control.Image](data)
	if err == nil && image == nil {
		err = errors.New("it is empty")
	}
	if err != nil {
		m.fail(fmt.Errorf("a snapshot of the cluster: %w", err))
		return err
	}
	// A snapshot may arrive late, and Raft then applies the commands after it again. Those who go
	// by the image wait for an index, and must not see it fall.
	if image.Index > m.Image().Index {
		m.publish(image)
	}
	return nil
}

type snapshot struct{ image *control.Image }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	data, err := control.Encode(s.image)
	if err == nil {
		_, err = sink.Write(data)
	}
	if err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}
