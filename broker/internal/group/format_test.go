package group

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/sample"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

func TestOffsetsOfVersionOneAreRead(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Read(t, "testdata/offsets-1.txt")...)
	c := open(t, dir)
	plain, pending := table.Partition{Topic: "orders", Index: 1}, table.Partition{Topic: "orders", Index: 2}
	want := map[table.Partition]Offset{plain: {Offset: 5, LeaderEpoch: 2, Metadata: []byte("note")}}
	committed, unstable, err := c.Offsets("billing")
	require.NoError(t, err)
	require.Equal(t, want, committed)
	require.Equal(t, map[table.Partition]bool{pending: true}, unstable)

	require.NoError(t, c.EndTransaction("billing", "pay", true))
	want[pending] = Offset{Offset: 8, LeaderEpoch: -1}
	committed, _, err = c.Offsets("billing")
	require.NoError(t, err)
	require.Equal(t, want, committed)
}

func TestOffsetsOfALaterVersionAreRefused(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Parse(`["billing"] {"version":2,"position":9}`))
	_, err := Open(table.Alone(dir), log.Options{})
	require.ErrorIs(t, err, log.ErrNewerFormat)
}

func TestCommittedOffsetsAreReadWithoutACoordinator(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, dir, sample.Read(t, "testdata/offsets-1.txt")...)
	l, err := log.Open(dir, log.Options{ReadOnly: true})
	require.NoError(t, err)
	defer l.Close()
	groups, err := ReadOffsets(l)
	require.NoError(t, err)
	require.Equal(t, map[string]map[table.Partition]Offset{
		"billing": {{Topic: "orders", Index: 1}: {Offset: 5, LeaderEpoch: 2, Metadata: []byte("note")}},
	}, groups)
}
