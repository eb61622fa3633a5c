package group

import (
	"encoding/json"
	"errors"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/record"
)

// formatVersion is that of the rows which the first release would misread: those of
// a membership, and the offsets of the group with the empty name.
const formatVersion = 2

// headID stands in for a member's id in the row of the group itself. No member has it.
const headID = ""

// A row is a key in the table. It is an offset's if it names a topic, and otherwise
// a member's or the group's own.
type row struct {
	Group string `json:"group"`
	table.Partition
	// Transaction gives an offset a row of its own until that transaction ends.
	Transaction string `json:"transaction,omitempty"`
	Member      string `json:"member,omitempty"`
}

func (r row) isOffset() bool { return r.Topic != "" }

func (r row) pending() bool { return r.Transaction != "" }

// committed returns the row that a pending one replaces if its transaction commits.
func (r row) committed() row { return row{Group: r.Group, Partition: r.Partition} }

// A value has the one of its fields that its row calls for.
type value struct {
	entry
	head *head
	seat *seat
}

// An entry is the value of an offset's row.
type entry struct {
	Version int `json:"version,omitempty"`
	Offset
	// Order is greater for the later of two commits to a group's partition. A plain
	// commit has none, since it removes the pending rows that came before it.
	Order int64 `json:"order,omitempty"`
	// Time is that of the commit, in Unix milliseconds. The first release stored none.
	Time int64 `json:"time_ms,omitempty"`
}

// A head is the value of a group's own row.
type head struct {
	Version      int    `json:"version"`
	Generation   int32  `json:"generation"`
	ProtocolType string `json:"protocol_type,omitempty"`
	Protocol     string `json:"protocol,omitempty"`
	// Members counts those of a stable group. It goes on as a stable one only if the
	// table has just that many, all of this generation.
	Members int   `json:"members,omitempty"`
	Since   int64 `json:"since_ms"`
}

// A seat is the value of a member's row.
type seat struct {
	Version int `json:"version"`
	// Generation is that of the assignment. A row that was written in the course of a
	// rebalance has neither.
	Generation       int32      `json:"generation,omitempty"`
	Assignment       []byte     `json:"assignment,omitempty"`
	Leads            bool       `json:"leader,omitempty"`
	Instance         *string    `json:"instance,omitempty"`
	ClientID         string     `json:"client_id"`
	ClientHost       string     `json:"client_host"`
	SessionTimeout   int32      `json:"session_timeout_ms"`
	RebalanceTimeout int32      `json:"rebalance_timeout_ms"`
	ProtocolType     string     `json:"protocol_type"`
	Protocols        []protocol `json:"protocols"`
}

// format implements [table.Format], with keys and values in JSON.
type format struct{}

func (format) Encode(r row, v *value) ([]record.Record, error) {
	var key any = r
	if !r.isOffset() {
		key = struct {
			Group  string `json:"group"`
			Member string `json:"member,omitempty"`
		}{r.Group, r.Member}
	}
	var stored record.Record
	var keyErr, valueErr error
	stored.Key, keyErr = json.Marshal(key)
	switch {
	case v == nil:
	case r.isOffset():
		stored.Value, valueErr = json.Marshal(v.entry)
	case r.Member == headID:
		stored.Value, valueErr = json.Marshal(v.head)
	default:
		stored.Value, valueErr = json.Marshal(v.seat)
	}
	return []record.Record{stored}, errors.Join(keyErr, valueErr)
}

func (format) Apply(rows map[row]value, stored record.Record) error {
	r, v, err := decode(stored)
	switch {
	case err != nil:
		return err
	case v == nil:
		delete(rows, r)
	default:
		rows[r] = *v
	}
	return nil
}

// decode returns the row in a record. The value is nil for a tombstone.
func decode(stored record.Record) (row, *value, error) {
	var r row
	keyErr := json.Unmarshal(stored.Key, &r)
	if r.isOffset() {
		r.Member = ""
	} else {
		r = row{Group: r.Group, Member: r.Member}
	}
	if stored.Value == nil {
		return r, nil, keyErr
	}
	v := new(value)
	var into any
	switch {
	case r.isOffset():
		into = &v.entry
	case r.Member == headID:
		v.head = new(head)
		into = v.head
	default:
		v.seat = new(seat)
		into = v.seat
	}
	// The value's error comes first, because its version also governs the key.
	if err := table.UnmarshalUpTo(formatVersion, stored.Value, into); err != nil {
		return r, nil, err
	}
	return r, v, keyErr
}
