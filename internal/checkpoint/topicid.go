package checkpoint

import (
	"encoding/base64"
	"fmt"
	"strings"
)

const topicIDPrefix = "version: 0\ntopic_id: "

// FormatTopicID returns the contents of partition.metadata.
func FormatTopicID(id [16]byte) []byte {
	return base64.RawURLEncoding.AppendEncode([]byte(topicIDPrefix), id[:])
}

// ParseTopicID is the inverse of FormatTopicID. An empty file has the zero id.
func ParseTopicID(data []byte) (id [16]byte, err error) {
	if len(data) == 0 {
		return id, nil
	}
	text, ok := strings.CutPrefix(strings.ReplaceAll(string(data), "\r\n", "\n"), topicIDPrefix)
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimSpace(text))
	if !ok || err != nil || len(raw) != len(id) {
		return id, fmt.Errorf("%w: no topic id of version 0", ErrMalformed)
	}
	return [16]byte(raw), nil
}
