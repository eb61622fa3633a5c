package table

import (
	"encoding/json"
	"fmt"

	"github.com/strake/strake/log"
)

// version is that of a value with no "version" field, which is how it is written.
const version = 1

// Unmarshal decodes a stored JSON object. It refuses one of a later version,
// whose unknown fields would otherwise be skipped and its known ones left zero.
func Unmarshal(value []byte, into any) error { return UnmarshalUpTo(version, value, into) }

// UnmarshalUpTo is [Unmarshal] for a format that has gone on to later versions.
func UnmarshalUpTo(newest int, value []byte, into any) error {
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(value, &header); err != nil {
		return err
	}
	if header.Version > newest {
		return fmt.Errorf("%w: its format is version %d", log.ErrNewerFormat, header.Version)
	}
	return json.Unmarshal(value, into)
}
