package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// An anomaly is a kind of thing that must not happen.
type anomaly string

const (
	twoValues    anomaly = "one offset with two values"
	twoOffsets   anomaly = "one value at two offsets"
	lostWrite    anomaly = "an acknowledged or seen value that is gone"
	unseen       anomaly = "a value that a group never saw"
	abortedRead  anomaly = "a failed or aborted value that was read"
	phantom      anomaly = "a value that nobody sent there"
	pollSkip     anomaly = "a poll that skips"
	pollBack     anomaly = "a poll that goes back"
	sendBack     anomaly = "a send that goes back"
	torn         anomaly = "a transaction that is committed in part"
	readCycle    anomaly = "a cycle of reads between transactions"
	inexactCopy  anomaly = "a copy that is missing, doubled or out of order"
	lostCommit   anomaly = "a committed offset that is gone"
	clientsAlarm anomaly = "a loss that a client noticed"
)

// findings has the cases of each anomaly.
type findings map[anomaly][]string

func (f findings) add(kind anomaly, format string, args ...any) {
	f[kind] = append(f[kind], fmt.Sprintf(format, args...))
}

func (f findings) String() string {
	const shown = 5
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(f)) {
		fmt.Fprintf(&text, "%s, %d times:\n\t%s\n", kind, len(f[kind]), strings.Join(f[kind][:min(shown, len(f[kind]))], "\n\t"))
	}
	return text.String()
}

type checker struct {
	*history
	findings
	// sent and kept have the sends and the final entries by value.
	sent map[string]*send
	kept map[string]entry
	// read has every entry that was polled or is final.
	read []entry
}

// check looks for what Jepsen's Kafka workload does, and for inexact copies and lost offsets.
func check(h *history) findings {
	c := checker{history: h, findings: findings{}, sent: map[string]*send{}, kept: map[string]entry{}}
	for _, s := range h.sends {
		c.sent[s.value] = s
	}
	for _, p := range h.polls {
		c.read = append(c.read, p.entry)
	}
	for _, entries := range h.final {
		c.read = append(c.read, entries...)
		for _, e := range entries {
			c.kept[e.value] = e
		}
	}
	for _, alarm := range h.alarms {
		c.add(clientsAlarm, "%s", alarm)
	}
	c.checkOffsets()
	c.checkReads()
	c.checkSends()
	c.checkPolls()
	c.checkGroups()
	c.checkTransactions()
	c.checkCycles()
	c.checkCopies()
	c.checkCommits()
	return c.findings
}

func (c *checker) checkOffsets() {
	told := slices.Clone(c.read)
	for _, s := range c.sends {
		if s.offset != noOffset {
			told = append(told, s.entry)
		}
	}
	byOffset, byValue := map[entry]entry{}, map[string]entry{}
	for _, e := range told {
		at := entry{place: e.place, offset: e.offset}
		if other, found := byOffset[at]; found && other != e {
			c.add(twoValues, "%v, and %v", other, e)
		}
		if other, found := byValue[e.value]; found && other != e {
			c.add(twoOffsets, "%v, and %v", other, e)
		}
		byOffset[at], byValue[e.value] = e, e
	}
}

func (c *checker) checkReads() {
	for _, e := range c.read {
		_, isKept := c.kept[e.value]
		switch s := c.sent[e.value]; {
		case s == nil || s.place != e.place:
			c.add(phantom, "%v", e)
		case s.outcome == failed:
			c.add(abortedRead, "%v", e)
		case !isKept:
			c.add(lostWrite, "%v was polled", e)
		}
	}
}

func (c *checker) checkSends() {
	type stream struct {
		producer string
		place
	}
	last := map[stream]entry{}
	for _, s := range c.sends {
		e, isKept := c.kept[s.value]
		if !isKept {
			if s.outcome == done {
				c.add(lostWrite, "%v was acknowledged", s.entry)
			}
			continue
		}
		key := stream{s.producer, s.place}
		if before, found := last[key]; found && before.offset > e.offset {
			c.add(sendBack, "%v, and then %v", before, e)
		}
		last[key] = e
	}
}

func (c *checker) checkPolls() {
	type stream struct {
		session string
		place
	}
	last := map[stream]entry{}
	for _, p := range c.polls {
		key, final := stream{p.session, p.place}, c.final[p.place]
		before, found := last[key]
		last[key] = p.entry
		if !found {
			continue
		}
		next, _ := slices.BinarySearchFunc(final, before.offset+1, func(e entry, offset int64) int { return cmp.Compare(e.offset, offset) })
		switch {
		case p.offset <= before.offset:
			c.add(pollBack, "%s: %v, and then %v", p.session, before, p.entry)
		case next < len(final) && final[next].offset < p.offset:
			c.add(pollSkip, "%s: %v, and then %v, without %v", p.session, before, p.entry, final[next])
		}
	}
}

func (c *checker) checkGroups() {
	for group, topics := range c.subscriptions {
		seen := map[string]bool{}
		for _, p := range c.polls {
			seen[p.value] = seen[p.value] || p.group == group
		}
		for _, e := range c.kept {
			if slices.Contains(topics, e.topic) && !seen[e.value] {
				c.add(unseen, "%s: %v", group, e)
			}
		}
	}
}

func (c *checker) checkTransactions() {
	present, absent := map[string]entry{}, map[string]entry{}
	for _, s := range c.sends {
		if e, isKept := c.kept[s.value]; isKept {
			present[s.transaction] = e
		} else {
			absent[s.transaction] = s.entry
		}
	}
	for transaction, e := range present {
		if missing, found := absent[transaction]; found && transaction != "" {
			c.add(torn, "%s has %v, and lacks %v", transaction, e, missing)
		}
	}
}

// checkCycles also finds a transaction that has read its own write, before that was committed.
func (c *checker) checkCycles() {
	readFrom := map[string][]string{}
	for _, p := range c.polls {
		if s := c.sent[p.value]; s != nil && s.transaction != "" && p.transaction != "" {
			readFrom[p.transaction] = append(readFrom[p.transaction], s.transaction)
		}
	}
	visited := map[string]bool{}
	var visit func(path []string, transaction string)
	visit = func(path []string, transaction string) {
		if at := slices.Index(path, transaction); at >= 0 {
			c.add(readCycle, "%v", path[at:])
		} else if !visited[transaction] {
			visited[transaction] = true
			for _, writer := range readFrom[transaction] {
				visit(append(path, transaction), writer)
			}
		}
	}
	for transaction := range readFrom {
		visit(nil, transaction)
	}
}

// checkCopies shows that a transaction's offsets are committed just when its records are.
func (c *checker) checkCopies() {
	for from, originals := range c.final {
		topic, isCopied := c.copies[from.topic]
		if !isCopied {
			continue
		}
		copies := c.final[place{topic, from.partition}]
		same := 0
		for same < min(len(originals), len(copies)) && c.sourceOf(copies[same]) == originals[same].value {
			same++
		}
		if same < max(len(originals), len(copies)) {
			c.add(inexactCopy, "%v has %d and its copy %d, which part at %v and %v",
				from, len(originals), len(copies), originals[same:min(same+1, len(originals))], copies[same:min(same+1, len(copies))])
		}
	}
}

func (c *checker) sourceOf(e entry) string {
	if s := c.sent[e.value]; s != nil {
		return s.source
	}
	return ""
}

// checkCommits lets a commit with an unknown outcome take effect at any later time. A fetch counts
// only if the commit after it shows that its coordinator was still in office.
func (c *checker) checkCommits() {
	acknowledged := int64(noOffset)
	inDoubt := map[int64]bool{}
	for _, commit := range c.commits {
		if commit.outcome != done {
			inDoubt[commit.offset] = true
			continue
		}
		if commit.fetched != acknowledged && !inDoubt[commit.fetched] {
			c.add(lostCommit, "%d was committed, and %d fetched", acknowledged, commit.fetched)
		}
		acknowledged = commit.offset
	}
}
