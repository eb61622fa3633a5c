package offsets

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/log"
)

// electionWait is how long a partition that is offline may be between leaders.
const electionWait = 500 * time.Millisecond

// A surveyor finds watermarks for one call, on one goroutine. Its waits for what is
// offline are shared, so they do not grow with the groups and topics that meet it.
type surveyor struct {
	// client is the caller's. leaders asks for watermarks, on connections of its own,
	// since a request that a leader leaves unanswered holds up those behind it.
	client, leaders *kgo.Client
	// leaderWait and electionWait leave part of a group's time limit for the rest.
	leaderWait, electionWait time.Duration
	// patientUntil is when the latest wait for an election ends.
	patientUntil time.Time
	// silent has the leaders that did not answer within leaderWait.
	silent map[int32]bool
}

func newSurveyor(cluster []kgo.Opt, client *kgo.Client, limit time.Duration) (*surveyor, error) {
	leaders, err := peer.Dial(cluster)
	if err != nil {
		return nil, err
	}
	return &surveyor{
		client: client, leaders: leaders, silent: make(map[int32]bool),
		leaderWait: limit / 2, electionWait: min(limit/8, electionWait),
	}, nil
}

func (s *surveyor) close() { s.leaders.Close() }

// inAllTopics goes on past a topic that fails.
func (s *surveyor) inAllTopics(ctx context.Context, g group) ([]Finding, error) {
	var all []Finding
	var failures []error
	for _, name := range g.topics() {
		findings, err := s.inTopic(ctx, g, name)
		switch {
		case errors.Is(err, peer.ErrUnknownTopic):
			findings = g.beyond(name, 0)
		case err != nil && ctx.Err() != nil:
			return all, err
		case err != nil:
			failures = append(failures, err)
		}
		all = append(all, findings...)
	}
	return all, errors.Join(failures...)
}

// inTopic reads the watermarks after the group's offsets, so that a commit in between
// cannot make the lag negative.
func (s *surveyor) inTopic(ctx context.Context, g group, name string) ([]Finding, error) {
	ranges, err := s.ranges(ctx, name)
	if err != nil {
		return nil, err
	}
	findings := make([]Finding, len(ranges))
	for p, r := range ranges {
		if r.Err != nil {
			r.Low = Unset
			r.High = Unset
		}
		findings[p] = Finding{g.position(name, int32(p), r.Low, r.High), r.Err}
	}
	return append(findings, g.beyond(name, len(ranges))...), nil
}

// beyond returns the group's offsets past the partitions that a topic has.
func (g group) beyond(topic string, partitions int) (findings []Finding) {
	for _, p := range slices.Sorted(maps.Keys(g.offsets[topic])) {
		if int(p) >= partitions {
			findings = append(findings, Finding{g.position(topic, p, Unset, Unset), ErrUnknownPartition})
		}
	}
	return findings
}

func (s *surveyor) ranges(ctx context.Context, name string) ([]peer.Range, error) {
	for {
		t, err := peer.Describe(ctx, s.client, name)
		if err != nil {
			return nil, err
		}
		ranges := s.ask(ctx, t)
		if !slices.ContainsFunc(ranges, func(r peer.Range) bool { return peer.Transient(r.Err) }) || !s.wait(ctx) {
			return ranges, ctx.Err()
		}
	}
}

func (s *surveyor) ask(ctx context.Context, t peer.Topic) []peer.Range {
	leaders := slices.Clone(t.Leaders)
	for p, leader := range leaders {
		if s.silent[leader] {
			t.Leaders[p] = -1
		}
	}
	ctx, cancel := context.WithTimeout(ctx, s.leaderWait)
	defer cancel()
	ranges := peer.Ranges(ctx, s.leaders, t, log.ReadUncommitted)
	for p, leader := range leaders {
		if s.silent[leader] || errors.Is(ranges[p].Err, context.DeadlineExceeded) {
			s.silent[leader] = true
			ranges[p].Err = fmt.Errorf("%s-%d: no answer from broker %d within %v: %w", t.Name, p, leader, s.leaderWait, context.DeadlineExceeded)
		}
	}
	return ranges
}

// wait pauses before another attempt, and reports whether there is to be one. Such
// pauses take at most a tenth of a long survey.
func (s *surveyor) wait(ctx context.Context) bool {
	if time.Since(s.patientUntil) > 9*s.electionWait {
		s.patientUntil = time.Now().Add(s.electionWait)
	}
	if time.Now().After(s.patientUntil) {
		return false
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(s.electionWait / 5):
		return true
	}
}
