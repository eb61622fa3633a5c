package broker_test

import (
	"os"
	"path/filepath"
	"strings"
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
	orphaned := filepath.Join(dir, "gone-0")
	require.NoError(t, os.Mkdir(orphaned, 0o755))

	c := open(t, dir, broker.Options{Self: node(7)})
	require.Equal(t, "RE0_LhnPkdZaN326kBmqlg", c.ClusterID())
	var id broker.ID
	require.NoError(t, id.UnmarshalText([]byte("0T3sVFkXKlMRp6SmVpjlDQ")))
	require.Equal(t, []broker.Topic{{
		Name: "orders", ID: id, Replicas: placement.Assignment{{7}, {7}}, Settings: map[string]string{"retention.ms": "60000"},
	}}, c.Topics())
	require.NoDirExists(t, orphaned)
}

func TestACatalogWithALaterKindOfRecordIsRefused(t *testing.T) {
	dir := t.TempDir()
	sample.Write(t, filepath.Join(dir, "strake-internal", "catalog"), sample.Parse("later/orders {}"))
	_, err := broker.Open(dir, broker.Options{})
	require.ErrorIs(t, err, log.ErrNewerFormat)
}

func TestLeftoversAndTombstoneFilesOfVersionOneAreRead(t *testing.T) {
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

func TestChangesAreStoredAsRecordsOfVersionOne(t *testing.T) {
	c := fresh(t, broker.Options{Self: node(7)})
	topic := create(t, c, broker.NewTopic{Name: "t", Partitions: 2, Settings: map[string]string{"segment.ms": "5"}})
	touch(t, c.Dir(), "t-1", ".DS_Store")
	require.NoError(t, c.Delete(t.Context(), "t"))

	l, err := log.Open(c.InternalDir("catalog"), log.Options{ReadOnly: true})
	require.NoError(t, err)
	defer l.Close()
	names := strings.NewReplacer(c.ClusterID(), "CLUSTER", topic.ID.String(), "ID")
	var stored []string
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		require.NoError(t, err)
		line := string(r.Key)
		if r.Value != nil {
			line += " " + names.Replace(string(r.Value))
		}
		stored = append(stored, line)
	}
	require.Equal(t, []string{
		`identity/ {"cluster_id":"CLUSTER","broker_id":7}`,
		`topic/t`, `debris/t [0,1]`, `identity/t {"topic_id":"ID"}`,
		`topic/t {"name":"t","id":"ID","replicas":[[7],[7]],"settings":{"segment.ms":"5"}}`, `debris/t`, `identity/t`,
		`topic/t`, `debris/t [0,1]`, `identity/t {"topic_id":"ID"}`,
		`topic/t`, `debris/t`, `identity/t {"topic_id":"ID","emptied":[1]}`,
	}, stored)
}

func TestATopicWithALaterSettingIsOfflineUntilThatIsRemoved(t *testing.T) {
	c := fresh(t, broker.Options{})
	id := create(t, c, broker.NewTopic{Name: "t"}).ID
	require.NoError(t, c.Close())
	sample.Write(t, c.InternalDir("catalog"), sample.Parse(`topic/t {"name":"t","id":"`+id.String()+`","replicas":[[0]],"settings":{"later":"1"}}`))

	c = reopen(t, c)
	_, err := c.Log("t", 0)
	require.ErrorIs(t, err, broker.ErrOffline)
	require.ErrorContains(t, err, `"later"`)
	reconfigure(t, c, broker.Reconfiguration{Topic: "t", Reset: []string{"later"}})
	require.NoError(t, c.Reopen("t", 0))
}

func TestTheRecordOfAControlledCatalogHasAVersion(t *testing.T) {
	for record, want := range map[string]error{`controlled/ {"version":1}`: broker.ErrControlled, `controlled/ {"version":2}`: log.ErrNewerFormat} {
		c := fresh(t, broker.Options{})
		require.NoError(t, c.Close())
		sample.Write(t, c.InternalDir("catalog"), sample.Parse(record))
		_, err := broker.Open(c.Dir(), broker.Options{})
		require.ErrorIs(t, err, want)
	}
}
