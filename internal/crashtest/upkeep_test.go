package crashtest

import (
	"context"
	"errors"
	"slices"

	"github.com/strake/strake/log"
)

// keep makes a call that changes no promise.
func (p *process) keep(name string, call func() error) error {
	p.tell("%s", name)
	return p.attempt(p.promises, call, p.now())
}

func roll(p *process) error { return p.keep("roll", p.log.Roll) }

func syncLog(p *process) error {
	p.tell("sync")
	return p.attempt(p.promises, p.log.Sync, p.now().synced())
}

func sealInBackground(p *process) error {
	seal := func() error {
		p.disk.RunBackground()
		return nil
	}
	if p.profile.options.Sync != log.SyncAlways && p.random.IntN(2) == 0 {
		return p.appendDuring("sealing", seal)
	}
	return p.keep("seal", seal)
}

func becomeLeader(p *process) error {
	p.leaderEpoch++
	return p.keep("become leader", func() error { return p.log.BecomeLeader(p.leaderEpoch) })
}

func reopen(p *process) error {
	if err := p.close(); err != nil {
		return err
	}
	return p.open()
}

func switchMode(p *process) error {
	if err := reopen(p); err != nil { // so that the markers of its local transactions are known
		return err
	}
	if err := p.close(); err != nil {
		return err
	}
	if p.now().replicated {
		return p.openAs(log.Standalone)
	}
	return p.openAs(log.Replicated)
}

func raiseHighWatermark(p *process) error {
	during := p.now()
	if !during.replicated {
		return nil
	}
	offset := during.end
	if p.random.IntN(2) == 0 {
		offset = p.between(during.highWatermark.highest, during.end)
	}
	p.tell("raise the high watermark to %d", offset)
	during.highWatermark.highest = offset
	return p.attempt(promises{during}, func() error { return p.log.SetHighWatermark(offset) }, during)
}

func deleteBefore(p *process) error {
	return p.deleteBefore(p.between(p.now().start.lowest, p.log.Offsets().HighWatermark))
}

func (p *process) deleteBefore(offset int64) error {
	p.tell("delete before %d", offset)
	before := p.now()
	before.trimmed = span{before.start.lowest, offset}
	after := before
	after.start, after.durable = exactly(offset), max(after.durable, min(offset, after.end))
	return p.trim(promises{before, after}, func() error { return p.log.DeleteBefore(offset) }, after)
}

func clean(p *process) error {
	p.tell("clean")
	during, options, offsets := p.now(), &p.profile.options, p.log.Offsets()
	if options.Retention.Bytes > 0 {
		during.start.highest = offsets.HighWatermark
	} else if options.Retention.Acknowledged {
		during.start.highest, during.freesOnlyRead = max(min(during.unreadFrom(), offsets.HighWatermark), offsets.LogStart), true
	}
	during.trimmed = during.start
	if options.Compaction.Enabled {
		during.compactedBelow, p.settled = offsets.LastStable, offsets.HighWatermark
	}
	after := during
	after.freesOnlyRead = false
	return p.trim(promises{during}, func() error {
		_, err := p.log.Clean(context.Background())
		return err
	}, after)
}

func truncate(p *process) error {
	before := p.now()
	local, err := p.log.ListOffset(context.Background(), log.EarliestLocal, log.ReadReplica)
	lowest := max(before.start.lowest, local.Offset, p.settled)
	if err != nil || lowest >= before.end {
		return err
	}
	return p.truncateTo(p.between(lowest, before.end-1))
}

func (p *process) truncateTo(offset int64) error {
	p.tell("truncate to %d", offset)
	before, after := p.now(), p.now()
	after.written, after.end, after.acked, after.durable = before.written.below(offset), offset, offset, offset
	after.highWatermark, after.cursors = before.highWatermark.within(0, offset), before.cursors.cutTo(offset)
	after.decided = slices.DeleteFunc(slices.Clone(before.decided), func(id int64) bool {
		_, stays := after.written.outcome(id)
		return !stays
	})
	// Until it returns, any prefix will do that has all the batches which stay.
	kept := before.start.lowest
	if n := len(after.written); n > 0 {
		kept = max(kept, after.written[n-1].last+1)
	}
	shrinking := before
	shrinking.acked, shrinking.durable = kept, min(before.durable, kept)
	shrinking.highWatermark.lowest = after.highWatermark.lowest
	shrinking.decided, shrinking.deciding = after.decided, before.decided // a marker that goes takes its commit along
	shrinking.cursors = before.cursors.each(func(c cursorPromise) cursorPromise { return c.or(c.cutTo(offset)) })
	cut := after
	cut.acked, cut.durable = shrinking.acked, shrinking.durable

	err := p.attempt(promises{shrinking, cut}, func() error { return p.log.TruncateTo(offset) }, after)
	if err != nil {
		return err
	}
	return p.dropTxns(func(t localTxn) bool { return before.written.producer(t.id).lastOffset >= offset })
}

func reset(p *process) error {
	offset := p.between(0, p.now().end+10)
	p.tell("reset at %d", offset)
	after := emptyAt(offset, p.now().replicated)
	after.cursors = p.now().cursors.cutTo(offset)
	if err := p.attempt(promises{p.now(), after}, func() error { return p.log.ResetAt(offset) }, after); err != nil {
		return err
	}
	p.settled = 0
	return p.dropTxns(func(localTxn) bool { return true })
}

// dropTxns forgets the transactions that have lost records, which must not commit.
func (p *process) dropTxns(lost func(localTxn) bool) error {
	for _, t := range p.txns {
		if !lost(t) {
			continue
		}
		if err := t.Commit(); !errors.Is(err, log.ErrTruncated) {
			return broken("committing a truncated transaction: %v", err)
		}
	}
	p.txns = slices.DeleteFunc(p.txns, lost)
	return nil
}
