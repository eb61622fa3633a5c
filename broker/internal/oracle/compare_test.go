//go:build kafka

package oracle

import (
	"flag"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/wire"
)

var showAnswers = flag.Bool("answers", false, "log each of Kafka's answers")

var scenarios atomic.Int32

// compare runs a script against each broker, and fails if their answers differ
// in a way that the docs do not list.
func compare(t *testing.T, script func(*session)) {
	t.Helper()
	plain.compare(t, script)
}

// compareVersions is compare for each version of a request that Strake advertises.
func compareVersions(t *testing.T, key kmsg.Key, script func(s *session, version int16)) {
	t.Helper()
	plain.compareVersions(t, key, script)
}

func (p *pair) compareVersions(t *testing.T, key kmsg.Key, script func(s *session, version int16)) {
	t.Helper()
	oldest, newest := advertised(key)
	require.LessOrEqual(t, oldest, newest, "%s is not advertised", key.Name())
	for v := oldest; v <= newest; v++ {
		t.Run(fmt.Sprint("v", v), func(t *testing.T) {
			t.Helper()
			p.compare(t, func(s *session) { script(s, v) })
		})
	}
}

// advertised returns the versions of a request that Strake has, or an empty range.
func advertised(key kmsg.Key) (oldest, newest int16) {
	for _, api := range wire.Versions() {
		if api.ApiKey == key.Int16() {
			return api.MinVersion, api.MaxVersion
		}
	}
	return 0, -1
}

func (p *pair) compare(t *testing.T, script func(*session)) {
	t.Helper()
	p.once.Do(func() { p.err = p.start() })
	require.NoError(t, p.err)

	prefix := fmt.Sprint("s", scenarios.Add(1))
	kafka, strake := play(p.kafka, prefix, script), play(p.strake, prefix, script)
	assert.NoError(t, kafka.failure(), "the script failed against Kafka")
	assert.NoError(t, strake.failure(), "the script failed against Strake")

	for _, ours := range strake.answers {
		if kafka.find(ours.id) == nil && kafka.failure() == nil {
			t.Errorf("%s: only Strake was asked", ours.id)
		}
	}
	for _, theirs := range kafka.answers {
		want := kafka.normalize(theirs)
		if *showAnswers {
			t.Logf("%s: %s", theirs.id, want)
		}
		ours := strake.find(theirs.id)
		if ours == nil {
			if strake.failure() == nil {
				t.Errorf("%s: only Kafka was asked", theirs.id)
			}
			continue
		}
		compared.Store(theirs.id.requestVersion, true)
		for _, d := range diff("", want, strake.normalize(ours)) {
			if !listed.allows(theirs.id, d.path) {
				t.Errorf("%s: %s: Kafka %s, Strake %s", theirs.id, d.path, d.kafka, d.strake)
			}
		}
	}
}
