package crashtest

import (
	"errors"
	"slices"

	"github.com/strake/strake/log"
)

// A commit is the transactions that one call of Volume.Commit is given. It is shared, so
// nothing changes it in place.
type commit []part

type part struct {
	localTxn
	member int
	end    int64 // the offset after its last record
}

// commitTogether commits some of the open transactions, after adding to them.
func commitTogether(h *host) error {
	for _, i := range h.random.Perm(len(h.members))[:2] {
		if err := h.actOn(h.members[i], appendLocal); err != nil {
			return err
		}
	}
	return h.commit(slices.DeleteFunc(h.openTxns(), func(part) bool { return h.random.IntN(5) == 0 }))
}

func commitEverything(h *host) error { return h.commit(h.openTxns()) }

func (h *host) openTxns() (c commit) {
	for i, p := range h.members {
		for _, t := range p.txns {
			c = append(c, part{t, i, p.now().written.producer(t.id).lastOffset + 1})
		}
	}
	return c
}

func (h *host) commit(c commit) error {
	var txns []*log.Txn
	for _, t := range c {
		h.tell("%s: transaction %d is to commit", h.members[t.member].dir, t.id)
		txns = append(txns, t.Txn)
	}
	h.amend(c, func(p *promise, t part) { p.deciding = append(slices.Clip(p.deciding), t.id) })
	earlier := h.doubts
	h.doubts, h.refused = append(slices.Clip(earlier), c), nil
	err := h.volume.Commit(txns...)
	h.tell("the commit returns %v", err)
	if errors.Is(err, log.ErrFailed) {
		return err
	}
	h.doubts = earlier
	h.resolve(c, err == nil)
	if err != nil {
		h.refused = c
		return err
	}
	for _, t := range c {
		p := h.members[t.member]
		p.txns = slices.DeleteFunc(p.txns, func(open localTxn) bool { return open.id == t.id })
		if err := t.Abort(); !errors.Is(err, log.ErrTxnDone) {
			return broken("aborting a committed transaction: %v", err)
		}
	}
	return nil
}

// amend changes every promise of the logs that have a part in a commit.
func (h *host) amend(c commit, change func(*promise, part)) {
	for _, t := range c {
		p := h.members[t.member]
		p.promises = slices.Clone(p.promises)
		for i := range p.promises {
			change(&p.promises[i], t)
		}
	}
}

// resolve binds all parts of a commit to one outcome.
func (h *host) resolve(c commit, committed bool) {
	h.amend(c, func(p *promise, t part) {
		p.deciding = nil
		if committed {
			p.decided = append(slices.Clip(p.decided), t.id)
			p.acked, p.durable = max(p.acked, t.end), max(p.durable, t.end)
		}
	})
}

// resolveDoubts holds the other logs of a commit to the outcome that one has shown.
func (h *host) resolveDoubts() error {
	var left []commit
	for _, c := range h.doubts {
		shown := map[kind]bool{}
		for _, t := range c {
			if marker, ended := h.members[t.member].now().written.outcome(t.id); ended {
				shown[marker] = true
			}
		}
		switch len(shown) {
		case 0:
			left = append(left, c)
		case 1:
			h.resolve(c, shown[commitMarker])
		default:
			return broken("a commit has happened in part")
		}
	}
	h.doubts = left
	return nil
}

// excuse takes a log that is to be removed out of the commits that are in doubt.
func (h *host) excuse(p *process) {
	h.doubts = slices.Clone(h.doubts)
	for i, c := range h.doubts {
		h.doubts[i] = slices.DeleteFunc(slices.Clone(c), func(t part) bool { return h.members[t.member] == p })
	}
}
