package kafka238

import (
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log"
)

// A Response describes topics. The layout has no room for ids of topics, racks,
// offsets or errors, so a topic that failed is one with no partitions. Of a log
// it has SegmentCount and Bytes, and of a segment BaseOffset, LastModified and Bytes.
type Response struct {
	// ErrorCode is zero unless the whole request failed.
	ErrorCode int16
	Topics    []broker.TopicMetadata
}

// MarshalBinary returns the response's frame. Its size is the true one, where
// Kafka's left out the four bytes of the topic count.
func (r Response) MarshalBinary() ([]byte, error) {
	e := newEncoder()
	put(e, r.ErrorCode)
	putList[int32](e, r.Topics, (*encoder).topic)
	return e.frame()
}

// UnmarshalBinary reads exactly one frame. An error leaves r as it was.
func (r *Response) UnmarshalBinary(frame []byte) error {
	d := newDecoder(frame)
	read := Response{ErrorCode: get[int16](d), Topics: getList[int32](d, (*decoder).topic)}
	if err := d.finish(); err != nil {
		return err
	}
	*r = read
	return nil
}

func (e *encoder) topic(t broker.TopicMetadata) {
	e.string(t.Name)
	putList[int32](e, t.Partitions, (*encoder).partition)
}

func (d *decoder) topic() broker.TopicMetadata {
	return broker.TopicMetadata{Name: d.string(), Partitions: getList[int32](d, (*decoder).partition)}
}

func (e *encoder) partition(p broker.PartitionMetadata) {
	put(e, p.ID)
	if putFlag[int8](e, p.Leader != nil) {
		e.node(*p.Leader)
	}
	putList[int16](e, p.Replicas, (*encoder).node)
	putList[int16](e, p.InSync, (*encoder).node)
	if putFlag[int8](e, p.Log != nil) {
		e.log(*p.Log)
	}
}

func (d *decoder) partition() broker.PartitionMetadata {
	p := broker.PartitionMetadata{ID: get[int32](d)}
	if getFlag[int8](d, "hasLeader") {
		p.Leader = new(d.node())
	}
	p.Replicas = getList[int16](d, (*decoder).node)
	p.InSync = getList[int16](d, (*decoder).node)
	if getFlag[int8](d, "hasLog") {
		p.Log = new(d.log())
	}
	return p
}

func (e *encoder) node(n broker.Node) {
	put(e, n.ID)
	e.string("") // creatorId, which named a ZooKeeper session
	e.string(n.Host)
	put(e, n.Port)
}

func (d *decoder) node() broker.Node {
	id, _ := get[int32](d), d.string()
	return broker.Node{ID: id, Host: d.string(), Port: get[int32](d)}
}

func (e *encoder) log(m log.Metadata) {
	putLength[int32](e, m.SegmentCount)
	put(e, m.Bytes)
	putList[int32](e, m.Segments, (*encoder).segment)
}

func (d *decoder) log() log.Metadata {
	return log.Metadata{SegmentCount: getLength[int32](d), Bytes: get[int64](d), Segments: getList[int32](d, (*decoder).segment)}
}

func (e *encoder) segment(s log.SegmentInfo) {
	put(e, s.BaseOffset)
	put(e, s.LastModified.UnixMilli())
	put(e, s.Bytes)
}

func (d *decoder) segment() log.SegmentInfo {
	return log.SegmentInfo{BaseOffset: get[int64](d), LastModified: time.UnixMilli(get[int64](d)), Bytes: get[int64](d)}
}
