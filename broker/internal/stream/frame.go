package stream

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/strake/strake/log/replica"
)

// A follower sends fetches, and a leader sends answers. Each is a frame of a fixed size, and an
// answer's is followed by its batches. The ends of the connection stand for a fetch's two ids.
const (
	fetchBytes  = 16 + 4 + 4 + 3*8 + 4
	answerBytes = fetchBytes + 1 + 2*8 + 4 + 8 + 4

	// noEpoch in a fetch withdraws the last one for its key. In an answer it only shows that the
	// leader is there.
	noEpoch = -1
	// pulse is how often a leader sends that, and patience how long either end waits for the other.
	pulse    = time.Second
	patience = 10 * pulse
)

func appendFetch(out []byte, key Key, f replica.Fetch) []byte {
	out = append(out, key.TopicID[:]...)
	out = kbin.AppendInt32(out, key.Index)
	out = kbin.AppendInt32(out, f.Epoch)
	out = kbin.AppendInt64(out, f.LogStart)
	out = kbin.AppendInt64(out, f.HighWatermark)
	out = kbin.AppendInt64(out, f.LogEnd)
	return kbin.AppendInt32(out, f.LastEpoch)
}

func parseFetch(in *kbin.Reader, follower, leader int32) (Key, replica.Fetch) {
	key := Key{TopicID: in.Uuid(), Index: in.Int32()}
	return key, replica.Fetch{
		Follower: follower, Leader: leader, Epoch: in.Int32(),
		LogStart: in.Int64(), HighWatermark: in.Int64(), LogEnd: in.Int64(), LastEpoch: in.Int32(),
	}
}

func appendAnswer(out []byte, key Key, a replica.Answer) []byte {
	out = appendFetch(out, key, a.Fetch)
	out = kbin.AppendInt8(out, int8(a.Action))
	out = kbin.AppendInt64(out, a.LogStart)
	out = kbin.AppendInt64(out, a.HighWatermark)
	out = kbin.AppendInt32(out, a.CommonEpoch)
	out = kbin.AppendInt64(out, a.CommonEnd)
	return kbin.AppendUint32(out, uint32(len(a.Batches)))
}

func parseAnswer(in *kbin.Reader, follower, leader int32) (key Key, a replica.Answer, batchBytes uint32) {
	key, fetch := parseFetch(in, follower, leader)
	a = replica.Answer{
		Fetch: fetch, Action: replica.Action(in.Int8()), LogStart: in.Int64(), HighWatermark: in.Int64(),
		CommonEpoch: in.Int32(), CommonEnd: in.Int64(),
	}
	return key, a, in.Uint32()
}

// readAnswer believes a size beyond the usual only as far as the bytes arrive.
func readAnswer(in *bufio.Reader, follower, leader int32) (Key, replica.Answer, error) {
	frame, err := readFrame(in, answerBytes)
	if err != nil {
		return Key{}, replica.Answer{}, err
	}
	key, a, size := parseAnswer(&frame, follower, leader)
	if size > math.MaxInt32 {
		return key, a, fmt.Errorf("an answer of %d bytes is larger than any segment", size)
	}
	for err == nil && len(a.Batches) < int(size) {
		had := len(a.Batches)
		more := min(int(size)-had, max(had, 2*maxAnswerBytes))
		a.Batches = append(a.Batches, make([]byte, more)...)
		_, err = io.ReadFull(in, a.Batches[had:])
	}
	return key, a, err
}

// readFrame returns bytes that are valid until the next read.
func readFrame(in *bufio.Reader, size int) (kbin.Reader, error) {
	frame, err := in.Peek(size)
	if err == nil {
		_, err = in.Discard(size)
	}
	return kbin.Reader{Src: frame}, err
}
