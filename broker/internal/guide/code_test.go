// Package guide holds the code of docs/embedding.md, and runs it.
package guide

import (
	"context"
	"errors"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func serve(ctx context.Context, dir string, ready func(addr string)) error {
	s, err := server.Start(dir, server.Options{}) // a free port on 127.0.0.1
	if err != nil {
		return err
	}
	ready(s.Addr())
	<-ctx.Done()
	return s.Close()
}

// A verifier says whether a producer has added a partition to its transaction.
type verifier func(p broker.TopicPartition, producerID int64, epoch int16) error

func open(dir string, verify verifier) (*broker.Catalog, error) {
	return broker.Open(dir, broker.Options{
		Log: log.Options{RequireFirstSequence: true},
		Tune: func(topic string, partition int32, opts *log.Options) {
			opts.VerifyTransaction = func(producerID int64, epoch int16) error {
				return verify(broker.TopicPartition{Topic: topic, Partition: partition}, producerID, epoch)
			}
		},
	})
}

type outcome struct {
	log.AppendInfo
	err error
}

func produce(batches map[*log.Log]record.Batch) map[*log.Log]outcome {
	pending := make(map[*log.Log]*log.Pending)
	for l, batch := range batches {
		pending[l] = l.SubmitBatch(batch)
	}
	outcomes := make(map[*log.Log]outcome)
	for l, p := range pending {
		info, err := p.Wait()
		outcomes[l] = outcome{info, err}
	}
	return outcomes
}

// fetch returns no batches if wait is closed first. The caller closes the result.
func fetch(ctx context.Context, l *log.Log, req log.FetchRequest, wait <-chan struct{}) (*log.Fetched, error) {
	changed := make(chan struct{}, 1)
	defer l.Notify(changed)() // before the first look, so that no append is missed
	for {
		fetched, err := l.Fetch(ctx, req)
		if err != nil || fetched.Size() > 0 {
			return fetched, err
		}
		select {
		case <-changed:
			fetched.Close()
		case <-wait:
			return fetched, nil
		}
	}
}

func endTransaction(partitions []*log.Log, marker record.Marker) (err error) {
	var pending []*log.Pending
	for _, l := range partitions {
		pending = append(pending, l.SubmitEndTransaction(marker, txn.SameEpoch))
	}
	for _, p := range pending {
		_, failure := p.Wait()
		err = errors.Join(err, failure)
	}
	return err
}
