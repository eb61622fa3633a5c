package server_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/transcript"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestABadRequestCostsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	var said transcript.Text
	n := start(t, server.Options{StallTimeout: 200 * time.Millisecond, Logger: said.Warnings()})
	bystander := n.dial()
	for reason, request := range map[string]string{
		"a size of -1 bytes":                 "\xff\xff\xff\xff",
		"unsupported request":                "GET / HTTP/1.1\r\n\r\n",
		"the limit for Metadata is 1048576":  "\x00\x10\x00\x01" + "\x00\x03\x00\x01\x00\x00\x00\x07",
		"the limit for Produce is 104857600": "\x06\x40\x00\x01" + "\x00\x00\x00\x08\x00\x00\x00\x07",
		"malformed request: Metadata":        "\x00\x00\x00\x0e" + "\x00\x03\x00\x01\x00\x00\x00\x07\xff\xff" + "\x7f\xff\xff\xff",
		"i/o timeout":                        "\x06\x40\x00\x00" + "\x00\x00\x00\x08\x00\x00\x00\x07",
	} {
		s := n.dial()
		_, err := io.WriteString(s, request)
		require.NoError(t, err)
		answer, err := io.ReadAll(s)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
		require.Empty(t, answer)
		require.Contains(t, said.String(), reason)
	}
	requireCode(t, nil, ask[*kmsg.ApiVersionsResponse](t, bystander, &kmsg.ApiVersionsRequest{}).ErrorCode)
}

func TestEveryAdvertisedVersionIsAnsweredInItsOwnLayout(t *testing.T) {
	t.Parallel()
	s := start(t, server.Options{}).dial()
	require.NoError(t, s.send(&kmsg.ApiVersionsRequest{Version: 99}))
	var offer kmsg.ApiVersionsResponse
	require.NoError(t, s.receive(&offer), "what is too new is answered in version 0")
	requireCode(t, kerr.UnsupportedVersion, offer.ErrorCode)
	require.NotEmpty(t, offer.ApiKeys)

	for _, api := range offer.ApiKeys {
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			req := kmsg.RequestForKey(api.ApiKey)
			if req.SetVersion(version); api.ApiKey == kmsg.Produce.Int16() {
				req.(*kmsg.ProduceRequest).Acks = 1
			}
			_, err := exchange[kmsg.Response](s, req)
			require.NoError(t, err, "%s version %d", kmsg.NameForKey(api.ApiKey), version)
		}
	}
}

// neverRead asks for all of a topic many times over, and reads no answer.
func (n *node) neverRead(topic string) {
	s := n.dial()
	require.NoError(n.t, s.Conn.(*net.TCPConn).SetReadBuffer(4096))
	// The requests go in one write, since the server may hang up before a later one.
	_, err := s.Write(slices.Repeat(frames(fetchRequest(topic, 0, 0)), 200))
	require.NoError(n.t, err)
}

func (n *node) fill(topic string) {
	_, err := n.log(topic, 0).Append(record.Record{Value: make([]byte, 200<<10)})
	require.NoError(n.t, err)
}

func TestAClientThatStopsReadingIsCutOff(t *testing.T) {
	t.Parallel()
	var said transcript.Text
	n := start(t, server.Options{StallTimeout: 50 * time.Millisecond, Logger: said.Warnings()})
	n.create("t", 1, nil)
	n.fill("t")
	n.neverRead("t")
	eventually(t, func() bool { return strings.Contains(said.String(), "i/o timeout") }, "the connection is closed")
}

func TestCloseDoesNotWaitForALongPoll(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	s, req := n.dial(), fetchRequest("t", time.Hour, 0)
	require.NoError(t, s.send(&kmsg.ApiVersionsRequest{}))
	require.NoError(t, s.send(req))
	require.NoError(t, s.receive(&kmsg.ApiVersionsResponse{}))
	require.NoError(t, n.Close())
	require.NoError(t, n.ctx.Err())
	require.NotErrorIs(t, s.receive(req.ResponseKind()), os.ErrDeadlineExceeded)
}

// A crowdMember writes to one partition and follows it, on one connection.
type crowdMember struct {
	socket
	id        int
	partition int32
	next      int64
	acked     map[int64]string
	fetched   map[int64]string
}

func (m *crowdMember) produce(round int) error {
	value := fmt.Sprintf("%d/%d", m.id, round)
	b, err := record.AppendBatch(nil, record.Encoding{Producer: &record.Producer{ID: int64(m.id), Sequence: int32(round)}}, record.Record{Value: []byte(value)})
	if err != nil {
		return err
	}
	for range 1 + round%2 { // every other batch is retried
		resp, err := exchange[*kmsg.ProduceResponse](m.socket, produceRequest("t", m.partition, b))
		if err != nil {
			return err
		}
		p := resp.Topics[0].Partitions[0]
		if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
			return err
		}
		m.acked[p.BaseOffset] = value
	}
	return nil
}

func (m *crowdMember) fetch() error {
	req := fetchRequest("t", 100*time.Millisecond, m.next)
	req.Topics[0].Partitions[0].Partition = m.partition
	resp, err := exchange[*kmsg.FetchResponse](m.socket, req)
	if err != nil {
		return err
	}
	p := resp.Topics[0].Partitions[0]
	var decoder record.Decoder
	for rest := p.RecordBatches; len(rest) > 0; {
		var b record.Batch
		if b, rest, err = record.Split(rest); err != nil {
			return err
		}
		if err := errors.Join(b.CheckCRC(), decoder.Reset(b)); err != nil {
			return err
		}
		for r := decoder.Next(); r != nil; r = decoder.Next() {
			if r.Offset != m.next {
				return fmt.Errorf("got offset %d instead of %d", r.Offset, m.next)
			}
			m.fetched[r.Offset] = string(r.Value)
			m.next++
		}
	}
	return kerr.ErrorForCode(p.ErrorCode)
}

func TestTwoHundredConnectionsGetEveryRecordOnceWhileRetentionRuns(t *testing.T) {
	t.Parallel()
	const connections, partitions, rounds, perPartition = 200, 4, 12, 200 / 4
	var said transcript.Text
	n := start(t, server.Options{
		CleanInterval: 5 * time.Millisecond, Logger: said.Warnings(),
		Catalog: broker.Options{Log: log.Options{Sync: log.SyncNever}},
	})
	// No reader is more than a round behind, and retention keeps two.
	const roundBytes = perPartition * 75
	n.create("t", partitions, map[string]string{"segment.bytes": fmt.Sprint(roundBytes), "retention.bytes": fmt.Sprint(2 * roundBytes)})
	n.create("unread", 1, map[string]string{"segment.bytes": "300000", "retention.bytes": "1"})
	n.fill("unread")
	for range 10 {
		n.neverRead("unread")
	}

	crowd := make([]*crowdMember, connections)
	for i := range crowd {
		crowd[i] = &crowdMember{socket: n.dial(), id: i, partition: int32(i % partitions), acked: map[int64]string{}, fetched: map[int64]string{}}
	}
	for round := range rounds {
		var members errgroup.Group
		for _, m := range crowd {
			members.Go(func() error {
				err := m.produce(round)
				for err == nil && m.next < int64((round+1)*perPartition) {
					err = m.fetch()
				}
				return err
			})
		}
		require.NoError(t, members.Wait())
		if round == rounds/2 {
			n.fill("unread")
			eventually(t, func() bool { return n.log("unread", 0).Offsets().LogStart > 0 }, "retention deletes a segment that is being sent")
			eventually(t, func() bool { return n.log("t", 0).Offsets().LogStart > 0 }, "retention is running")
		}
	}

	acked := map[int32]map[int64]string{}
	for p := range int32(partitions) {
		acked[p] = map[int64]string{}
	}
	for _, m := range crowd {
		require.Len(t, m.acked, rounds)
		maps.Copy(acked[m.partition], m.acked)
	}
	for _, m := range crowd {
		require.Len(t, m.fetched, rounds*perPartition)
		require.True(t, maps.Equal(acked[m.partition], m.fetched), "connection %d", m.id)
	}
	require.NoError(t, n.Close())
	require.NotContains(t, said.String(), "level=ERROR")
}
