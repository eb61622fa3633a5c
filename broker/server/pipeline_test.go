package server_test

import (
	"bytes"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func frames(requests ...kmsg.Request) (all []byte) {
	for _, req := range requests {
		all = append(all, kmsg.NewRequestFormatter().AppendRequest(nil, req, 7)...)
	}
	return all
}

func (s socket) requireOffset(t *testing.T, req *kmsg.ProduceRequest, offset int64) {
	t.Helper()
	resp := req.ResponseKind().(*kmsg.ProduceResponse)
	require.NoError(t, s.receive(resp))
	require.Zero(t, resp.Topics[0].Partitions[0].ErrorCode)
	require.Equal(t, offset, resp.Topics[0].Partitions[0].BaseOffset)
}

func TestRequestsInFlightDoNotWaitForEachOthersSyncsAndAreAnsweredInOrder(t *testing.T) {
	t.Parallel()
	const last = 4
	var isArmed, hasBegunLast atomic.Bool
	disk, opts := simfs.New(1), inVolume(log.VolumeOptions{})
	opts.Catalog.Tune = func(_ string, partition int32, o *log.Options) {
		o.Clock = func() time.Time {
			hasBegunLast.CompareAndSwap(false, isArmed.Load() && partition == last)
			return time.Now()
		}
	}
	n := startSimulated(t, disk, opts)
	n.create("t", last+1, nil)
	var requests []kmsg.Request
	for p := range int32(last + 1) {
		for range p {
			_, err := n.log("t", p).Append(record.Record{})
			require.NoError(t, err)
		}
		requests = append(requests, produceRequest("t", p, batch(t, record.Encoding{}, "v")))
	}
	isArmed.Store(true)
	disk.BeforeStep(func(step simfs.Step) {
		if step.Op == simfs.Sync {
			assert.Eventually(t, hasBegunLast.Load, time.Minute, time.Millisecond, "the last request waits for the first one's sync")
		}
	})
	s := n.dial()
	_, err := s.Write(frames(requests...))
	require.NoError(t, err)
	for p, req := range requests {
		s.requireOffset(t, req.(*kmsg.ProduceRequest), int64(p))
	}
}

func TestRequestsAreAnsweredBeforeOneThatIsUnfinishedOrMalformed(t *testing.T) {
	t.Parallel()
	n := startSimulated(t, simfs.New(1), inVolume(log.VolumeOptions{}))
	n.create("t", 1, nil)
	req := produceRequest("t", 0, batch(t, record.Encoding{}, string(bytes.Repeat([]byte("v"), 200))))
	one := frames(req)
	s := n.dial()
	_, err := s.Write(slices.Concat(one, one[:len(one)-1]))
	require.NoError(t, err)
	s.requireOffset(t, req, 0)

	malformed := slices.Concat(one[:16], bytes.Repeat([]byte{0x7f}, len(one)-16))
	_, err = s.Write(slices.Concat(one[len(one)-1:], one, malformed))
	require.NoError(t, err)
	s.requireOffset(t, req, 1)
	s.requireOffset(t, req, 2)
	require.Error(t, s.receive(req.ResponseKind()))
}
