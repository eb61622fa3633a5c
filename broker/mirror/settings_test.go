package mirror_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const stateTopic = "strake-mirror-state"

func TestTheCopyGetsTheSourcesLimitsWhateverTheBrokersDefaults(t *testing.T) {
	t.Parallel()
	from := brokertest.StartWith(t, log.Options{MaxTimestampLead: 3 * time.Hour, MaxBatchBytes: 50_000, Retention: log.Retention{Age: 48 * time.Hour}})
	to := brokertest.StartWith(t, log.Options{
		MaxTimestampLead: time.Hour, MaxTimestampAge: time.Hour, MaxBatchBytes: 5000, SegmentBytes: 5000,
		Retention: log.Retention{Age: time.Hour}, Recompress: true, LogAppendTime: true,
	})
	l := linkOf(t, from, to, nil)
	l.store(record.None, keyed("now"), record.Record{Timestamp: time.Now().Add(2 * time.Hour)})
	l.store(record.None, record.Record{Timestamp: time.Now().Add(-2 * time.Hour)}, keyed(noise(20_000)))
	l.store(record.Gzip, keyed(strings.Repeat("x", 100_000)))
	l.requireCopies(5)
	l.requireSameRecords()
	require.Subset(t, to.Settings("t"), map[string]string{
		"message.timestamp.after.max.ms": "10800000", "max.message.bytes": "50000", "retention.ms": "172800000",
	})
	require.NotContains(t, l.said.Take(), "WARN")
}

func TestARecordThatHasAgedPastTheSourcesLimitIsCopied(t *testing.T) {
	t.Parallel()
	l := linkOf(t, brokertest.Start(t), brokertest.StartWith(t, log.Options{MaxTimestampAge: time.Hour}), nil)
	l.store(record.None, record.Record{Timestamp: time.Now().Add(-2 * time.Hour)})
	l.from.Set("t", "message.timestamp.before.max.ms", new("3600000"))
	l.requireCopies(1)
}

func TestTheCopyFollowsSettingsThatAreSetChangedAndRemoved(t *testing.T) {
	l := newLink(t, nil)
	l.requireCopies(0)
	for _, values := range []map[string]*string{
		{"retention.ms": new("3600000"), "retention.bytes": new("5000000"), "cleanup.policy": new("compact"), "compression.type": new("lz4")},
		{"retention.ms": new("-1"), "delete.retention.ms": new("5"), "min.compaction.lag.ms": new("7"), "cleanup.policy": new("compact,delete")},
		{"retention.bytes": nil, "delete.retention.ms": nil, "cleanup.policy": nil, "max.message.bytes": new("2000000")},
	} {
		for name, value := range values {
			l.from.Set("t", name, value)
		}
		l.requireCopies(0)
		require.Equal(t, l.from.Settings("t"), l.to.Settings("t"))
		said := l.said.Take()
		for name := range values {
			require.Contains(t, said, "setting="+name)
		}
		require.NotContains(t, said, "WARN")
	}
}

func TestOneSettingSpeltTwoWaysIsNoDifference(t *testing.T) {
	l := newLink(t, map[string]*string{"cleanup.policy": new("delete, compact"), "retention.ms": new(" 0600000")})
	l.to.Create("t", 2, map[string]*string{"cleanup.policy": new("compact,delete"), "retention.ms": new("600000")})
	l.requireCopies(0)
	require.Empty(t, l.said.Take())
}

func TestAFollowerPassesOnSettings(t *testing.T) {
	l := newLink(t, map[string]*string{"retention.ms": new("3600000"), "max.message.bytes": new("1000")})
	l.from.Produce("t", 0, "a")
	ended := l.follow(l.to.Context())
	l.awaitEnd("t", 1, ended)
	l.from.Set("t", "retention.ms", nil)
	require.Eventually(t, func() bool { return l.log(l.to, "t").Options().Retention.Age == 0 }, brokertest.Patience, 5*time.Millisecond)

	l.from.Set("t", "max.message.bytes", new("10000"))
	l.store(record.None, keyed(noise(5000)))
	l.awaitEnd("t", 2, ended)
	l.requireSameRecords()
}

func TestALoweredLimitDoesNotShutOutOlderRecords(t *testing.T) {
	l := newLink(t, nil)
	l.requireCopies(0)
	l.store(record.None, keyed(noise(5000)), record.Record{Timestamp: time.Now().Add(2 * time.Hour)})
	l.from.Set("t", "max.message.bytes", new("1000"))
	l.from.Set("t", "message.timestamp.after.max.ms", new("1000"))
	l.requireCopies(2)
	require.Equal(t, 2, strings.Count(l.said.Take(), "keeps a higher limit"))
}

func TestSettingsThatSomebodyElseChoseAreKeptAndReported(t *testing.T) {
	t.Parallel()
	for name, choose := range map[string]func(*link){
		"in a topic of their own": func(l *link) {
			l.to.Create("t", 2, map[string]*string{"retention.ms": new("7200000")})
			l.from.Set("t", "retention.ms", new("7200000"))
			l.requireCopies(0)
		},
		"in the mirror's topic": func(l *link) {
			l.requireCopies(0)
			l.to.Set("t", "retention.ms", new("7200000"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLink(t, nil)
			choose(l)
			l.from.Set("t", "retention.ms", new("60000"))
			l.from.Produce("t", 0, "a")
			l.requireCopies(1)
			require.Equal(t, "7200000", l.to.Settings("t")["retention.ms"])
			require.Equal(t, 1, strings.Count(l.said.Take(), "setting=retention.ms copy=7200000 needed=60000"))
		})
	}
}

func TestAMirrorWithFewRightsCopiesAndSaysWhatItCannotDo(t *testing.T) {
	l := newLink(t, nil)
	l.requireCopies(0)
	denied := kerr.TopicAuthorizationFailed.Code
	hidden := ""
	l.To = l.to.Through(func(req kmsg.Request, forward func() kmsg.Response) kmsg.Response {
		if resp, ok := req.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse); ok {
			resp.Resources = []kmsg.IncrementalAlterConfigsResponseResource{{ErrorCode: denied}}
			return resp
		}
		resp := forward()
		if described, ok := resp.(*kmsg.MetadataResponse); ok && len(described.Topics) == 1 && *described.Topics[0].Topic == hidden {
			described.Topics[0].ErrorCode = denied
		}
		if fetched, ok := resp.(*kmsg.FetchResponse); ok && fetched.Topics[0].Topic == "t" {
			fetched.Topics[0].Partitions[0].ErrorCode = denied
		}
		return resp
	})
	l.from.Set("t", "retention.ms", new("60000"))
	l.from.Produce("t", 0, "a")
	l.requireCopies(1)
	require.Contains(t, l.said.Take(), `cannot follow the source's setting" topic=t setting=retention.ms`)

	hidden = stateTopic
	l.from.Produce("t", 0, "b")
	l.requireCopies(1)
	said := l.said.Take()
	for _, warning := range []string{"cannot keep its state", "setting=retention.ms", "cannot be compared with its copy"} {
		require.Contains(t, said, warning)
	}
}

func TestADestinationThatKnowsNoTimestampLimitsGetsTheOtherSettings(t *testing.T) {
	l := newLink(t, map[string]*string{"retention.ms": new("60000")})
	unknown := func(name string) bool { return strings.HasSuffix(name, ".max.ms") }
	l.To = l.to.Through(func(req kmsg.Request, forward func() kmsg.Response) kmsg.Response {
		if create, ok := req.(*kmsg.CreateTopicsRequest); ok {
			for i, c := range create.Topics[0].Configs {
				if unknown(c.Name) {
					create.Topics[0].Configs[i].Name = "unknown." + c.Name
				}
			}
		}
		resp := forward()
		if described, ok := resp.(*kmsg.DescribeConfigsResponse); ok {
			r := &described.Resources[0]
			r.Configs = slices.DeleteFunc(r.Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool { return unknown(c.Name) })
		}
		return resp
	})
	l.from.Produce("t", 0, "a")
	l.requireCopies(1)
	require.Equal(t, "60000", l.to.Settings("t")["retention.ms"])
	require.Empty(t, l.said.Take())
}

func TestAStateOfALaterVersionIsRefused(t *testing.T) {
	l := newLink(t, nil)
	l.requireCopies(0)
	key := l.to.Records(stateTopic)[0][0].Key
	later := &kgo.Record{Topic: stateTopic, Key: key, Value: []byte(`{"version":2}`)}
	require.NoError(t, l.to.Client().ProduceSync(t.Context(), later).FirstErr())
	l.requireFailure("its format is version 2")
}
