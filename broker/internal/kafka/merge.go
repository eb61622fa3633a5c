package kafka

// A mergedTopic is all that a request asks of one topic, which it may list more than once.
type mergedTopic[P any] struct {
	name       string
	partitions []mergedPartition[P]
}

// A mergedPartition is the last listing of a partition.
type mergedPartition[P any] struct {
	asked    P
	repeated bool
}

// mergeTopics has each topic and partition once, as Kafka answers them, and no topic that
// is without partitions.
func mergeTopics[T, P any](topics []T, open func(T) (string, []P), index func(P) int32) (merged []mergedTopic[P]) {
	type place struct {
		topic     int
		partition int32
	}
	topicAt, partitionAt := map[string]int{}, map[place]int{}
	for _, t := range topics {
		name, partitions := open(t)
		if len(partitions) == 0 {
			continue
		}
		i, known := topicAt[name]
		if !known {
			i = len(merged)
			topicAt[name] = i
			merged = append(merged, mergedTopic[P]{name: name})
		}
		topic := &merged[i]
		for _, p := range partitions {
			if j, repeated := partitionAt[place{i, index(p)}]; repeated {
				topic.partitions[j] = mergedPartition[P]{p, true}
				continue
			}
			partitionAt[place{i, index(p)}] = len(topic.partitions)
			topic.partitions = append(topic.partitions, mergedPartition[P]{asked: p})
		}
	}
	return merged
}
