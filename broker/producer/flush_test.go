package producer_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/producer"
)

// heldProducer sends nothing before a Flush.
func heldProducer(t *testing.T, partitioner kgo.Partitioner) (*slowBroker, *producer.Producer) {
	b := startBroker(t, metadataTakes(0))
	return b, b.producer(t, producer.Options{Partitioner: partitioner}, kgo.ManualFlushing())
}

func TestAContextThatEndsAfterSendFailsNoRecord(t *testing.T) {
	for _, inRecord := range []bool{false, true} {
		b, p := heldProducer(t, kgo.ManualPartitioner())
		ctx, cancel := context.WithCancel(t.Context())
		first := &kgo.Record{Topic: "t"}
		if inRecord {
			first.Context = ctx
			p.Send(t.Context(), first, nil)
		} else {
			p.Send(ctx, first, nil)
		}
		other := send(t, p, "t")
		cancel()

		require.NoError(t, p.Flush(t.Context()))
		require.NoError(t, <-other)
		require.Equal(t, []int64{2, 0, 0}, b.recordCounts())
		require.Same(t, ctx, first.Context, "the record comes back with its caller's context")
	}
}

// An interruption ends a context when the client shows it a record.
type interruption struct{ cancel func() }

func (i *interruption) OnProduceRecordBuffered(*kgo.Record) { i.cancel() }

func TestAContextThatEndsDuringSendFailsNoOtherRecord(t *testing.T) {
	b := startBroker(t, metadataTakes(0))
	hook := &interruption{cancel: func() {}}
	p := b.producer(t, producer.Options{Partitioner: kgo.ManualPartitioner()}, kgo.ManualFlushing(), kgo.WithHooks(hook))
	_, err := p.Cluster("t", time.Minute)
	require.NoError(t, err)

	var stored int64
	for round := range 200 {
		ctx, cancel := context.WithCancel(t.Context())
		hook.cancel = cancel
		if round%4 == 0 {
			cancel()
		}
		outcome := make(chan error, 1)
		p.Send(ctx, &kgo.Record{Topic: "t", Context: t.Context()}, func(_ *kgo.Record, err error) { outcome <- err })
		other := send(t, p, "t")
		require.NoError(t, p.Flush(t.Context()))
		require.NoError(t, <-other)
		stored++
		if err := <-outcome; err == nil {
			stored++
		} else {
			require.ErrorIs(t, err, context.Canceled)
		}
	}
	require.Equal(t, []int64{stored, 0, 0}, b.recordCounts())
}

func TestFlushReportsEachKindOfLossOnce(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	told := func(*kgo.Record, error) {}
	for name, c := range map[string]struct {
		ctx    context.Context
		record kgo.Record
		done   func(*kgo.Record, error)
		want   error
	}{
		"the broker refuses it":     {t.Context(), kgo.Record{Topic: "t"}, nil, kerr.InvalidRecord},
		"and its caller is told":    {t.Context(), kgo.Record{Topic: "t"}, told, kerr.InvalidRecord},
		"the client refuses it":     {t.Context(), kgo.Record{Topic: "t", Value: []byte(strings.Repeat("x", 2000))}, nil, kerr.MessageTooLarge},
		"its topic does not exist":  {t.Context(), kgo.Record{Topic: "missing"}, nil, kerr.UnknownTopicOrPartition},
		"its context had ended":     {ended, kgo.Record{Topic: "t"}, nil, context.Canceled},
		"Send told its caller that": {ended, kgo.Record{Topic: "t"}, told, nil},
	} {
		t.Run(name, func(t *testing.T) {
			b := startBroker(t, metadataTakes(0))
			_, err := b.Catalog().Reconfigure(broker.Reconfiguration{Topic: "t", Set: map[string]string{"cleanup.policy": "compact"}})
			require.NoError(t, err)
			p := b.producer(t, producer.Options{}, kgo.MaxBufferedBytes(1000), kgo.UnknownTopicRetries(0), kgo.MetadataMinAge(10*time.Millisecond))
			p.Send(c.ctx, &c.record, c.done)
			require.ErrorIs(t, p.Flush(t.Context()), c.want)

			p.Send(t.Context(), &kgo.Record{Topic: "t", Key: []byte("k")}, nil)
			require.NoError(t, p.Flush(t.Context()))
		})
	}
}

func TestFlushReportsTheRecordsThatCloseDropped(t *testing.T) {
	_, p := heldProducer(t, nil)
	for range 3 {
		p.Send(t.Context(), &kgo.Record{Topic: "t"}, nil)
	}
	p.Close()
	err := p.Flush(t.Context())
	require.ErrorIs(t, err, kgo.ErrClientClosed)
	require.ErrorContains(t, err, "3 records failed")
}

// A watchedContext tells when something first waits on it.
type watchedContext struct {
	context.Context
	waited func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.waited()
	return c.Context.Done()
}

func TestFlushesThatOverlapAllReportALoss(t *testing.T) {
	_, p := heldProducer(t, kgo.ManualPartitioner())
	var waiting sync.WaitGroup
	waiting.Add(2)
	p.Send(t.Context(), &kgo.Record{Topic: "t", Partition: 9}, func(*kgo.Record, error) { waiting.Wait() })
	outcomes := make(chan error, 2)
	for range 2 {
		go func() { outcomes <- p.Flush(watchedContext{t.Context(), sync.OnceFunc(waiting.Done)}) }()
	}
	first, second := <-outcomes, <-outcomes
	require.ErrorContains(t, first, "a record failed")
	require.Equal(t, errors.Unwrap(first), errors.Unwrap(second))
}
