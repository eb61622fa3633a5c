package crashtest

import (
	"context"
	"errors"

	"github.com/strake/strake/log"
)

// keys are those that newBatch draws.
var keys = []string{"k0", "k1", "k2", "k3"}

// newest returns a key's last committed record in the batches below an offset, or one at
// log.Absent. A transaction is undecided until its marker is below the high watermark. The
// promise must have been narrowed.
func (p promise) newest(key string, below int64) (newest entry, undecided bool) {
	newest.offset = log.Absent
	for i, b := range p.written.below(below) {
		for _, e := range b.entries {
			if e.key != key || e.offset < p.start.lowest {
				continue
			}
			switch marker, ended := p.written.markerOf(i); {
			case b.kind == transactional && (!ended || marker.first >= p.highWatermark.highest):
				undecided = true
			case b.kind != transactional || marker.kind == commitMarker:
				newest = e
			}
		}
	}
	return newest, undecided
}

// checkKeys requires the index of a log, if it has one, to agree with its records.
func (p promise) checkKeys(l *log.Log) error {
	if !l.Options().KeyIndex {
		return nil
	}
	for _, key := range keys {
		r, err := l.Lookup(context.Background(), []byte(key))
		got := entry{r.Offset, string(r.Key), string(r.Value)}
		if errors.Is(err, log.ErrNoRecord) {
			got.offset = log.Absent
		} else if err != nil {
			return broken("Lookup of %s: %w", key, err)
		}
		if want, _ := p.newest(key, p.highWatermark.highest); got != want {
			return broken("Lookup of %s finds %v, not %v", key, got, want)
		}
	}
	return nil
}

// lookUp is all that asks a writer's index, which so falls behind.
func lookUp(p *process) error {
	return p.keep("look up", func() error { return p.now().checkKeys(p.log) })
}

func appendIf(p *process) error {
	b := p.newPlainBatch()
	key := b.entries[0].key
	newest, undecided := p.now().newest(key, p.now().end)
	if undecided || !p.log.Options().KeyIndex {
		return nil
	}
	return p.append(func() (log.AppendInfo, error) {
		info, err := p.log.AppendIf(context.Background(), []byte(key), newest.offset, b.records()...)
		if errors.Is(err, log.ErrUnexpectedOffset) {
			return info, broken("AppendIf does not find %s at %d: %w", key, newest.offset, err)
		}
		return info, err
	}, b)
}

// switchKeyIndex reopens the log without its index, or with it again.
func switchKeyIndex(p *process) error {
	switched := *p.profile
	switched.options.KeyIndex = !switched.options.KeyIndex
	p.profile = &switched
	p.tell("KeyIndex will be %t", switched.options.KeyIndex)
	return reopen(p)
}

// forAWhileUnindexed changes the log behind the back of its index.
func forAWhileUnindexed(p *process) error {
	if !p.profile.options.KeyIndex {
		return switchKeyIndex(p)
	}
	return p.take(switchKeyIndex, truncate, appendPlain, appendPlain, switchKeyIndex)
}
