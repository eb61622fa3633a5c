package table

import "cmp"

// A Partition is how a table's keys and values name one.
type Partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"partition"`
}

// Compare orders partitions by topic and index.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Index, other.Index))
}
