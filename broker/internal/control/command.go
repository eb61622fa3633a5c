package control

import (
	"encoding/json"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/log"
)

// version is that of the commands and the snapshots that this release writes.
const version = 1

// ErrOutdated means that a command was planned on an image whose layout has changed since.
var ErrOutdated = fmt.Errorf("the cluster has changed meanwhile: %w", kerr.InvalidUpdateVersion)

// A Command has one of its changes set. Each may be applied twice, or late, without harm, since
// whoever proposes one may not learn the outcome.
type Command struct {
	// Layout, unless zero, must be the image's. Otherwise the command fails with [ErrOutdated].
	Layout uint64 `json:"layout,omitempty"`

	Register *Register `json:"register,omitempty"`
	SetUp    *SetUp    `json:"set_up,omitempty"`
	Admit    *Admit    `json:"admit,omitempty"`
	Promote  *Promote  `json:"promote,omitempty"`
	Remove   *Remove   `json:"remove,omitempty"`
	Cordon   *Cordon   `json:"cordon,omitempty"`

	PutTopic    *PutTopic    `json:"put_topic,omitempty"`
	DeleteTopic *DeleteTopic `json:"delete_topic,omitempty"`
	Forgotten   Forgotten    `json:"forgotten,omitempty"`

	Propose Propose `json:"propose,omitempty"`
	Report  *Report `json:"report,omitempty"`
	Elect   *Elect  `json:"elect,omitempty"`
	Moves   Moves   `json:"moves,omitempty"`

	// ReserveProducerIDs takes that many from below the next image's NextProducerID.
	ReserveProducerIDs int64 `json:"reserve_producer_ids,omitempty"`
}

// Apply returns the image after a command. One that is refused changes only the index, and its
// error has a *kerr.Error.
func (im *Image) Apply(index uint64, c Command) (*Image, error) {
	next := *im
	next.Index = index
	e := edit{Image: new(next), copied: map[string]bool{}}
	e.Nodes = cloneOrMake(im.Nodes)
	e.Topics = cloneOrMake(im.Topics)
	if err := e.apply(c); err != nil {
		return &next, err
	}
	e.placeCoordinator()
	return e.Image, nil
}

func (e *edit) apply(c Command) error {
	switch {
	case c.Layout != 0 && c.Layout != e.Layout:
		return ErrOutdated
	case c.Register != nil:
		return e.register(*c.Register)
	case c.SetUp != nil:
		e.setUp(*c.SetUp)
	case c.Admit != nil:
		return e.admit(*c.Admit)
	case c.Promote != nil:
		return e.promote(c.Promote.Node)
	case c.Remove != nil:
		return e.remove(c.Remove.Node)
	case c.Cordon != nil:
		return e.cordon(*c.Cordon)
	case c.PutTopic != nil:
		return e.putTopic(*c.PutTopic)
	case c.DeleteTopic != nil:
		e.deleteTopic(*c.DeleteTopic)
	case c.Forgotten != nil:
		e.forgotten(c.Forgotten)
	case c.Propose != nil:
		e.propose(c.Propose)
	case c.Report != nil:
		e.report(*c.Report)
	case c.Elect != nil:
		e.elect(*c.Elect)
	case c.Moves != nil:
		return e.move(c.Moves)
	default:
		e.NextProducerID += max(c.ReserveProducerIDs, 0)
	}
	return nil
}

func cloneOrMake[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return map[K]V{}
	}
	return maps.Clone(m)
}

func refuse(code *kerr.Error, format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), code)
}

type versioned[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

// Encode returns a command or an image as it is stored.
func Encode[T Command | *Image](value T) ([]byte, error) {
	return json.Marshal(versioned[T]{version, value})
}

// Decode is the inverse of [Encode]. What a later release wrote is [log.ErrNewerFormat].
func Decode[T Command | *Image](data []byte) (value T, err error) {
	var stored versioned[json.RawMessage]
	if err := json.Unmarshal(data, &stored); err != nil {
		return value, err
	}
	if stored.Version > version {
		return value, fmt.Errorf("%w: the cluster's state has version %d", log.ErrNewerFormat, stored.Version)
	}
	err = json.Unmarshal(stored.Value, &value)
	return value, err
}
