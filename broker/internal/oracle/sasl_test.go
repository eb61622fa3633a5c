//go:build kafka

package oracle

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Neither broker has users here. Package server tests real clients against one that has.

func TestSASLHandshake(t *testing.T) {
	compareVersions(t, kmsg.SASLHandshake, func(s *session, v int16) {
		for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", ""} {
			ask(s, "a port without SASL", &kmsg.SASLHandshakeRequest{Version: v, Mechanism: mechanism})
		}
	})
}

func TestSASLAuthenticate(t *testing.T) {
	compareVersions(t, kmsg.SASLAuthenticate, func(s *session, v int16) {
		for _, message := range []string{"\x00ann\x00secret", ""} {
			ask(s, "a port without SASL", &kmsg.SASLAuthenticateRequest{Version: v, SASLAuthBytes: []byte(message)})
		}
	})
}
