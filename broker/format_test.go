package broker_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/sample"
	"github.com/strake/strake/broker/placement"
	"github.com/strake/strake/log"
)

func TestACatalogOfVersionOneOpens(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, filepath.Join(dir, "strake-internal", "catalog"), sample.Read(t, "testdata/catalog-1.txt")...)
	debris := filepath.Join(dir, "gone-0")
	require.NoError(t, os.Mkdir(debris, 0o755))

	c := open(t, dir, broker.Options{Self: node(7)})
	require.Equal(t, "RE0_LhnPkdZaN326kBmqlg", c.ClusterID())
	var id broker.ID
	require.NoError(t, id.UnmarshalText([]byte("0T3sVFkXKlMRp6SmVpjlDQ")))
	require.Equal(t, []broker.Topic{{
		Name: "orders", ID: id, Replicas: placement.Assignment{{7}, {7}}, Settings: map[string]string{"retention.ms": "60000"},
	}}, c.Topics())
	require.NoDirExists(t, debris)
}

func TestACatalogWithALaterKindOfRecordIsRefused(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, filepath.Join(dir, "strake-internal", "catalog"), sample.Parse("later/orders {}"))
	_, err := broker.Open(dir, broker.Options{})
	require.ErrorIs(t, err, log.ErrNewerFormat)
}

func TestRemainsAndMarksOfVersionOneAreRead(t *testing.T) {
	dir := newDisk(t).dir
	sample.Write(t, filepath.Join(dir, "strake-internal", "catalog"), sample.Read(t, "testdata/remains-1.txt")...)
	touch(t, dir, "strake-internal", "0T3sVFkXKlMRp6SmVpjlDQ.deleted")
	touch(t, dir, "gone-0", ".DS_Store")
	plantLog(t, filepath.Join(dir, "gone-1"), broker.ID{1})
	plantLog(t, filepath.Join(dir, "gone-2"), broker.ID{2})

	c := open(t, dir, broker.Options{Self: node(7)})
	require.Empty(t, c.Topics())
	require.Equal(t, []string{"gone-0", "gone-2"}, directories(t, c))
	create(t, c, broker.NewTopic{Name: "gone", Partitions: 2})
}
