//go:build kafka

package kafkastate

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/interop"
	"github.com/strake/strake/record"
)

// exactJSON keeps every digit of a number.
func exactJSON(t *testing.T, text []byte) (value any) {
	in := json.NewDecoder(bytes.NewReader(text))
	in.UseNumber()
	require.NoError(t, in.Decode(&value))
	return value
}

func TestEveryTypeAndVersionDecodesAsInKafka(t *testing.T) {
	classpath, err := interop.Classpath(t.Context())
	require.NoError(t, err)
	var stderr strings.Builder
	java := exec.CommandContext(t.Context(), "java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8",
		"-cp", classpath, "testdata/Samples.java")
	java.Stderr = &stderr
	samples, err := java.Output()
	require.NoError(t, err, &stderr)

	topics := map[string]*Topic{ConsumerOffsets.Name: ConsumerOffsets, TransactionState.Name: TransactionState}
	seen := make(map[string]bool)
	for line := range bytes.Lines(samples) {
		var sample struct {
			Topic              string
			Key, Value         []byte
			WantKey, WantValue json.RawMessage
		}
		require.NoError(t, json.Unmarshal(line, &sample))
		printed, decoded := topics[sample.Topic].AppendJSON(nil, record.Record{Key: sample.Key, Value: sample.Value})
		require.True(t, decoded, "%s", printed)
		got := exactJSON(t, printed).(map[string]any)
		require.Equal(t, exactJSON(t, sample.WantKey), got["key"])
		require.Equal(t, exactJSON(t, sample.WantValue), got["value"], "%s", sample.WantKey)
		seen[sample.Topic+string(sample.Key[:2])] = true
	}
	require.Len(t, seen, len(ConsumerOffsets.types)+len(TransactionState.types))
}
