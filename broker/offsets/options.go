package offsets

import (
	"cmp"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/log"
)

// Options configure a [Handler].
type Options struct {
	// Clusters are those that a request may name, each with how to reach it:
	// [kgo.SeedBrokers], and TLS or SASL if need be. No other is ever contacted.
	Clusters map[string][]kgo.Opt
	// Timeout bounds the wait for a cluster: 10 seconds by default. A sync has it
	// anew for each side, and for each fetch of the mirror's pairs.
	Timeout time.Duration
}

func resolveTimeout(timeout time.Duration) (time.Duration, error) {
	if timeout < 0 {
		return 0, fmt.Errorf("%w: Timeout is negative", log.ErrInvalidOptions)
	}
	return cmp.Or(timeout, 10*time.Second), nil
}
