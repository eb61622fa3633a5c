package kafkastate

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A Partition names one of a topic's.
type Partition struct {
	Topic string
	Index int32
}

// A Commit is a group's position in a partition.
type Commit struct {
	Offset int64
	// TopicID is zero unless the record says which topic of that name it meant.
	TopicID [16]byte
}

// A Group is what a coordinator knows of one.
type Group struct {
	Offsets map[Partition]Commit
	// Subscribed has the topics that the members of a classic consumer group asked for.
	Subscribed []string
}

// Groups replays a partition of [ConsumerOffsets] to its end, as a coordinator does
// when it takes over, and returns the groups by name. Offsets in a transaction count
// once it has committed, unless a later record has replaced or deleted them.
//
// A record that cannot be decoded is passed to skipped, unless its type is unknown
// and so says nothing of offsets.
func Groups(ctx context.Context, l *log.Log, skipped func(error)) (map[string]Group, error) {
	r := groupReplay{
		committed: map[position]stored{}, pending: map[int64]map[position]stored{},
		described: map[description][]string{}, skipped: skipped,
	}
	if err := scanBatches(ctx, l, l.Offsets().LogStart, r.applyBatch); err != nil {
		return nil, err
	}
	return r.groups(), nil
}

type position struct {
	group string
	Partition
}

// A stored commit knows its record's offset, since of two the later one wins.
type stored struct {
	Commit
	at int64
}

// A description is the key of a record which says that a group exists. A group that
// changes its protocol gets one of another type, and keeps its offsets.
type description struct {
	number int16
	group  string
}

type groupReplay struct {
	committed map[position]stored
	// pending has the open transactions' commits, by producer id.
	pending map[int64]map[position]stored
	// described has the topics that each group subscribes to.
	described map[description][]string

	decoder record.Decoder
	skipped func(error)
}

func (r *groupReplay) applyBatch(b record.Batch) error {
	if b.IsControl() {
		marker, isMarker, err := b.Marker()
		if isMarker {
			r.endTransaction(marker)
		}
		return err
	}
	commits := r.committed
	if b.IsTransactional() {
		if r.pending[b.ProducerID()] == nil {
			r.pending[b.ProducerID()] = map[position]stored{}
		}
		commits = r.pending[b.ProducerID()]
	}
	return eachRecord(&r.decoder, b, func(v *record.View) error {
		r.applyRecord(v, commits)
		return nil
	})
}

func (r *groupReplay) applyRecord(v *record.View, commits map[position]stored) {
	e, err := ConsumerOffsets.decode(v.Key, v.Value)
	if err != nil {
		if !errors.Is(err, errUnknownType) {
			r.skipped(fmt.Errorf("offset %d: %w", v.Offset, err))
		}
		return
	}
	switch e.number {
	case legacyOffsetCommit, offsetCommit:
		p := position{get[string](e.key, "group"), Partition{get[string](e.key, "topic"), int32(get[int64](e.key, "partition"))}}
		if e.value == nil {
			r.deleteOffset(p)
		} else {
			commits[p] = stored{Commit{get[int64](e.value, "offset"), get[[16]byte](e.value, "topicId")}, v.Offset}
		}
	case groupMetadata:
		r.describe(description{e.number, get[string](e.key, "group")}, e.value)
	case consumerGroupMetadata, shareGroupMetadata, streamsGroupMetadata:
		r.describe(description{e.number, get[string](e.key, "groupId")}, e.value)
	}
}

func (r *groupReplay) deleteOffset(p position) {
	delete(r.committed, p)
	for _, commits := range r.pending {
		delete(commits, p)
	}
}

func (r *groupReplay) endTransaction(m record.Marker) {
	for p, commit := range r.pending[m.ProducerID] {
		if old, found := r.committed[p]; m.Commit && (!found || old.at < commit.at) {
			r.committed[p] = commit
		}
	}
	delete(r.pending, m.ProducerID)
}

func (r *groupReplay) describe(d description, value object) {
	if value == nil {
		delete(r.described, d)
		return
	}
	var topics []string
	for _, m := range get[[]any](value, "members") {
		var subscription kmsg.ConsumerMemberMetadata
		// These bytes are the client's, and mean something else in other kinds of group.
		if get[string](value, "protocolType") == "consumer" && subscription.ReadFrom(get[[]byte](m.(object), "subscription")) == nil {
			topics = append(topics, subscription.Topics...)
		}
	}
	r.described[d] = topics
}

func (r *groupReplay) groups() map[string]Group {
	groups := make(map[string]Group)
	for d, topics := range r.described {
		groups[d.group] = Group{Subscribed: append(groups[d.group].Subscribed, topics...)}
	}
	for p, commit := range r.committed {
		g := groups[p.group]
		if g.Offsets == nil {
			g.Offsets = make(map[Partition]Commit)
			groups[p.group] = g
		}
		g.Offsets[p.Partition] = commit.Commit
	}
	return groups
}
