package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/wire"
	"github.com/strake/strake/log"
)

func openNode(t testing.TB) *Node {
	n, err := Open(t.TempDir(), Options{Catalog: broker.Options{MaxPartitions: 8, Log: log.Options{Sync: log.SyncNever, Logger: slog.New(slog.DiscardHandler)}}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.Close()) })
	_, err = n.catalog.Create(broker.NewTopic{Name: "t", Partitions: 2})
	require.NoError(t, err)
	return n
}

// populate puts name in every string, "t" in those that may be null, and 1 in
// every number. A list gets repeat elements, or one if that has a name or a list.
func populate(v reflect.Value, name string, repeat int) (large bool) {
	switch {
	case !v.CanSet():
	case v.CanInt():
		v.SetInt(1)
	case v.Kind() == reflect.String:
		v.SetString(name)
		return true
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem(), "t", repeat)
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			large = populate(field, name, repeat) || large
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		element := reflect.New(v.Type().Elem()).Elem()
		if populate(element, name, repeat) {
			repeat = 1
		}
		for range repeat {
			v.Set(reflect.Append(v, element))
		}
		return true
	}
	return large
}

// requests returns the oldest and the newest version of each kind, encoded.
func requests(name string, repeat int) (all [][]byte) {
	for _, api := range wire.Versions() {
		for _, version := range []int16{api.MinVersion, api.MaxVersion} {
			req := kmsg.RequestForKey(api.ApiKey)
			populate(reflect.ValueOf(req).Elem(), name, repeat)
			req.SetVersion(version)
			if fetch, ok := req.(*kmsg.FetchRequest); ok {
				fetch.SessionEpoch = 0 // any other would be refused before its partitions are read
			}
			all = append(all, kmsg.NewRequestFormatter().AppendRequest(nil, req, 7)[4:])
		}
	}
	return all
}

// answer checks that a request which can be read gets a response which can.
func answer(t *testing.T, n *Node, input []byte) {
	req, err := wire.ReadRequest(bytes.NewReader(append(binary.BigEndian.AppendUint32(nil, uint32(len(input))), input...)), nil)
	if err != nil {
		return
	}
	noWaiting, cancel := context.WithCancel(t.Context())
	cancel()
	resp, _ := n.handle(noWaiting, req.Body, group.Client{})
	if resp == nil {
		return
	}
	if lent, ok := resp.(io.Closer); ok {
		defer lent.Close()
	}
	parts, err := wire.Frame(req, resp)
	require.NoError(t, err)
	var frame bytes.Buffer
	for _, part := range parts {
		_, err := part.WriteTo(&frame)
		require.NoError(t, err)
	}
	require.EqualValues(t, frame.Len()-4, binary.BigEndian.Uint32(frame.Next(8)))
	decoded := req.Body.ResponseKind()
	if decoded.SetVersion(resp.GetVersion()); decoded.IsFlexible() && decoded.Key() != kmsg.ApiVersions.Int16() {
		frame.Next(1)
	}
	require.NoError(t, decoded.ReadFrom(frame.Bytes()))
}

func TestALongNameIsNotCopiedForEachPartition(t *testing.T) {
	const nameBytes, partitions = 30_000, 500
	n := openNode(t)
	for _, input := range requests(strings.Repeat("n", nameBytes), partitions) {
		require.Less(t, len(input), wire.MaxRequestBytes)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		answer(t, n, input)
		runtime.ReadMemStats(&after)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(nameBytes*partitions/4), kmsg.NameForKey(int16(binary.BigEndian.Uint16(input))))
	}
}

func FuzzAnswer(f *testing.F) {
	for _, input := range requests("t", 2) {
		f.Add(input)
	}
	n := openNode(f)
	f.Fuzz(func(t *testing.T, input []byte) { answer(t, n, input) })
}
