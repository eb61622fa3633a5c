package peer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/log"
)

// Scan shows visit all that partition 0 of a topic holds, which is nothing if there
// is no such topic. The limit is on each step, and ends the client as [Within] does.
func Scan(ctx context.Context, client *kgo.Client, topic string, limit time.Duration, visit func([]*kgo.Record) error) error {
	var reader *Reader
	err := Within(ctx, client, limit, func(ctx context.Context) error {
		t, err := Describe(ctx, client, topic)
		if err != nil {
			return err
		}
		t.Leaders = t.Leaders[:min(len(t.Leaders), 1)]
		low, high, err := Bounds(ctx, client, t, log.ReadCommitted)
		reader = NewReader(client, t, low, high)
		return err
	})
	if errors.Is(err, ErrUnknownTopic) {
		return nil
	}
	for err == nil && !reader.Done() {
		err = Within(ctx, client, limit, func(ctx context.Context) error {
			records, err := reader.Poll(ctx)
			if err != nil {
				return err
			}
			return visit(records)
		})
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", topic, err)
	}
	return nil
}

// Pick shows visit the committed record at one offset of each of some partitions,
// where there is one. The limit is that of [Scan].
func Pick(ctx context.Context, client *kgo.Client, t Topic, offsets map[int32]int64, limit time.Duration, visit func(*kgo.Record)) error {
	from, to := make([]int64, len(t.Leaders)), make([]int64, len(t.Leaders))
	err := Within(ctx, client, limit, func(ctx context.Context) error {
		low, high, err := Bounds(ctx, client, t, log.ReadCommitted)
		if err != nil {
			return err
		}
		for p, offset := range offsets {
			if low[p] <= offset && offset < high[p] {
				from[p], to[p] = offset, offset+1
			}
		}
		return nil
	})
	// A fetch that brings nothing ends the search, since a log may end in a gap.
	for reader := NewReader(client, t, from, to); err == nil && !reader.Done() && !reader.idle; {
		err = Within(ctx, client, limit, func(ctx context.Context) error {
			batches, err := reader.poll(ctx)
			for _, b := range batches {
				if first := b.Records[0]; first.Offset == offsets[first.Partition] {
					visit(first)
				}
			}
			return err
		})
	}
	return err
}
