package peer

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/log"
)

// A Range is a partition's first offset and the one at which a reader stops, or
// the reason why they are not known.
type Range struct {
	Low, High int64
	Err       error
}

// Bounds returns the ends of every partition's [Range], and waits for those that
// are offline.
func Bounds(ctx context.Context, client *kgo.Client, t Topic, isolation log.Isolation) (low, high []int64, err error) {
	low, high = make([]int64, len(t.Leaders)), make([]int64, len(t.Leaders))
	err = t.Retry(ctx, client, func() error {
		for p, r := range Ranges(ctx, client, t, isolation) {
			if r.Err != nil {
				return r.Err
			}
			low[p], high[p] = r.Low, r.High
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	return low, high, nil
}

// Ranges asks each leader once, so a partition that fails does not hold up the rest.
func Ranges(ctx context.Context, client *kgo.Client, t Topic, isolation log.Isolation) []Range {
	ranges := make([]Range, len(t.Leaders))
	byLeader := make(map[int32][]int32)
	for p, leader := range t.Leaders {
		if leader < 0 {
			ranges[p].Err = t.checkPartition(int32(p), kerr.LeaderNotAvailable.Code)
		} else {
			byLeader[leader] = append(byLeader[leader], int32(p))
		}
	}
	var requests sync.WaitGroup
	for leader, partitions := range byLeader {
		requests.Go(func() {
			broker := client.Broker(int(leader))
			low, err := listOffsets(ctx, broker, t.Name, partitions, log.Earliest, isolation)
			var high listedOffsets
			if err == nil {
				high, err = listOffsets(ctx, broker, t.Name, partitions, log.Latest, isolation)
			}
			for _, p := range partitions {
				ranges[p] = Range{Low: low[p].Offset, High: high[p].Offset}
				if err := cmp.Or(err, low.check(p), high.check(p)); err != nil {
					ranges[p] = Range{Err: fmt.Errorf("%s-%d: %w", t.Name, p, err)}
				}
			}
		})
	}
	requests.Wait()
	return ranges
}

type listedOffsets map[int32]kmsg.ListOffsetsResponseTopicPartition

func (l listedOffsets) check(partition int32) error {
	listed, found := l[partition]
	if !found {
		return ErrLeftOut
	}
	return kerr.ErrorForCode(listed.ErrorCode)
}

func listOffsets(ctx context.Context, leader *kgo.Broker, topic string, partitions []int32, spec int64, isolation log.Isolation) (listedOffsets, error) {
	wanted := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, partition := range partitions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = partition, spec
		wanted.Partitions = append(wanted.Partitions, p)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel, req.Topics = int8(isolation), []kmsg.ListOffsetsRequestTopic{wanted}
	resp, err := req.RequestWith(ctx, leader)
	if err != nil {
		return nil, err
	}
	listed := make(listedOffsets, len(partitions))
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			listed[p.Partition] = p
		}
	}
	return listed, nil
}
