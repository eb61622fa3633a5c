package mirror_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/broker/mirror"
)

const madeAgain = "the source's topic was deleted and created again"

// holdFetch runs a follower, and returns once it has copied the source's first records
// and waits to fetch the next. It goes on when release is called, with or without
// losing its connection.
func (l *link) holdFetch(ctx context.Context, copied int64) (ended <-chan error, release func(hangUp bool)) {
	held, released := make(chan struct{}), make(chan bool, 1)
	var once sync.Once
	l.From = l.from.Through(func(req kmsg.Request, forward func() kmsg.Response) kmsg.Response {
		hangUp := false
		if fetch, ok := req.(*kmsg.FetchRequest); ok {
			for _, p := range fetch.Topics[0].Partitions {
				if p.FetchOffset == copied {
					once.Do(func() {
						close(held)
						hangUp = <-released
					})
				}
			}
		}
		if hangUp {
			return nil
		}
		return forward()
	})
	l.Cleanup(func() { close(released) })
	ended = l.follow(ctx)
	select {
	case <-held:
	case err := <-ended:
		require.FailNow(l, "the mirror has ended", err)
	}
	return ended, func(hangUp bool) { released <- hangUp }
}

func (l *link) makeAgain(c *brokertest.Cluster, settings map[string]*string) {
	require.NoError(l, c.Server.Catalog().Delete(l.Context(), "t"))
	c.Create("t", 2, settings)
}

func TestASourceThatIsMadeAgainBetweenRunsIsReportedOnce(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "old")
	l.requireCopies(1)
	l.makeAgain(l.from, map[string]*string{"retention.ms": new("3600000")})
	l.from.Produce("t", 0, "a", "b")
	l.requireCopies(2)
	require.Contains(t, l.said.Take(), madeAgain)
	require.Equal(t, []string{"old", "a", "b"}, l.to.Read("t")[0])
	require.Equal(t, "3600000", l.to.Settings("t")["retention.ms"])

	l.requireCopies(0)
	require.Empty(t, l.said.Take())
}

func TestAFollowerReadsASourceThatIsMadeAgainFromItsStart(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "old")
	ended, release := l.holdFetch(l.to.Context(), 1)
	l.makeAgain(l.from, nil)
	l.from.Produce("t", 0, "a", "b")
	release(false)
	l.awaitEnd("t", 3, ended)
	require.Equal(t, []string{"old", "a", "b"}, l.to.Read("t")[0])
	require.Contains(t, l.said.Take(), madeAgain)
}

func TestAFollowerFillsACopyThatIsMadeAgainFromItsStart(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "a")
	ended, release := l.holdFetch(l.to.Context(), 1)
	l.makeAgain(l.to, nil)
	l.from.Produce("t", 0, "b")
	release(false)
	l.awaitEnd("t", 2, ended)
	require.Equal(t, []string{"a", "b"}, l.to.Read("t")[0])
}

func TestAFollowerStopsWhenItsSourceIsDeleted(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "a")
	ended, release := l.holdFetch(l.to.Context(), 1)
	require.NoError(t, l.from.Server.Catalog().Delete(t.Context(), "t"))
	release(false)
	require.ErrorContains(t, <-ended, `source: unknown topic "t"`)
}

func TestALossThatNewRecordsHaveCoveredStopsTheMirror(t *testing.T) {
	t.Parallel()
	const reason = "offset 1 of t-0 was copied to offset 1, but the two records now differ"
	cover := func(l *link, c *brokertest.Cluster) {
		require.NoError(l, l.log(c, "t").TruncateTo(1))
		c.Produce("t", 0, "other", "more")
	}
	start := func(t *testing.T) *link {
		l := newLink(t, map[string]*string{"max.message.bytes": new("1000")})
		for _, value := range brokertest.Values(noise(400), 2) {
			l.from.Produce("t", 0, value)
		}
		return l
	}
	t.Run("at the source", func(t *testing.T) {
		l := start(t)
		l.requireCopies(2)
		cover(l, l.from)
		l.requireFailure(reason)
		require.Len(t, l.to.Read("t")[0], 2)
	})
	t.Run("at the destination", func(t *testing.T) {
		l := start(t)
		l.requireCopies(2)
		cover(l, l.to)
		l.requireFailure(reason)
	})
	t.Run("while a follower has lost its connection", func(t *testing.T) {
		l := start(t)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		ended, release := l.holdFetch(ctx, 2)
		cover(l, l.from)
		release(true)
		require.Eventually(t, func() bool { return len(ended) > 0 || l.log(l.to, "t").Offsets().LogEnd > 2 }, brokertest.Patience, 5*time.Millisecond)
		require.Len(t, l.to.Read("t")[0], 2)
		require.ErrorContains(t, <-ended, reason)
	})
}

func TestALastRecordThatIsGoneOrRestampedIsNoLoss(t *testing.T) {
	l := newLink(t, map[string]*string{"cleanup.policy": new("compact")})
	l.to.Create("t", 2, map[string]*string{"message.timestamp.type": new("LogAppendTime")})
	l.from.Produce("t", 0, "a", "x")
	l.requireCopies(2)
	l.requireCopies(0)

	l.from.Produce("t", 0, "b", "x")
	source := l.log(l.from, "t")
	require.NoError(t, source.Roll())
	_, err := source.Clean(t.Context())
	require.NoError(t, err)
	l.requireCopies(2)
	l.to.Trim("t", 0, 4)
	l.requireCopies(0)
}

func TestACopyThatEndsInAGapIsGoneOnWith(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "a")
	l.requireCopies(1)
	l.To = l.to.Through(func(_ kmsg.Request, forward func() kmsg.Response) kmsg.Response {
		resp := forward()
		if fetched, ok := resp.(*kmsg.FetchResponse); ok && fetched.Topics[0].Topic == "t" {
			fetched.Topics[0].Partitions[0].RecordBatches = []byte{}
		}
		return resp
	})
	l.from.Produce("t", 0, "b")
	l.requireCopies(1)
}

func TestRecordsTrimmedFromAPartitionWithNoCopyYetAreReportedOnce(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "before the first run")
	l.from.Trim("t", 0, 1)
	l.requireCopies(0)
	require.Empty(t, l.said.Take())

	_, err := l.from.Server.Catalog().AddPartitions(broker.NewPartitions{Topic: "t", Total: 3})
	require.NoError(t, err)
	l.from.Produce("t", 0, "lost", "lost")
	l.from.Produce("t", 2, "lost", "a")
	source, err := l.from.Server.Catalog().Log("t", 2)
	require.NoError(t, err)
	require.NoError(t, source.DeleteBefore(1))
	l.from.Trim("t", 0, 3)
	l.requireCopies(1)
	said := l.said.Take()
	require.Contains(t, said, "partition=0 from=1 to=2")
	require.Contains(t, said, "partition=2 from=0 to=0")

	l.requireCopies(0)
	require.Empty(t, l.said.Take())
}

func TestTheMirrorsStateIsNotMirrored(t *testing.T) {
	_, err := mirror.Run(t.Context(), mirror.Options{Topic: stateTopic})
	require.ErrorContains(t, err, "cannot be mirrored")
}
