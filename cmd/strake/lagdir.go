package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/strake/strake/broker/offsets"
	"github.com/strake/strake/cmd/strake/internal/kafkastate"
	"github.com/strake/strake/log"
)

// errAbsent is a finding's error for a partition that other brokers may have.
var errAbsent = errors.New("the partition is not in this directory")

// A dirSurvey is [offsets.Survey] for data directories.
type dirSurvey struct {
	*storedCluster
	cmd      *cobra.Command
	toLogEnd bool
	// measured has the partitions that have been opened, each once for all groups.
	measured map[kafkastate.Partition]watermarks
}

type watermarks struct {
	low, high int64
	err       error
}

// surveyDirs returns the findings of the named groups, or of all. The watermarks are read
// after the positions, so that a commit in between cannot make the lag negative.
func surveyDirs(cmd *cobra.Command, dirs, groups []string, toLogEnd bool) (all []offsets.Finding, err error) {
	cluster, err := readStoredCluster(cmd, dirs)
	if err != nil {
		return nil, err
	}
	s := dirSurvey{cluster, cmd, toLogEnd, map[kafkastate.Partition]watermarks{}}
	if len(groups) == 0 {
		groups = slices.Collect(maps.Keys(s.groups))
	}
	var failures []error
	for _, name := range slices.Compact(slices.Sorted(slices.Values(groups))) {
		if _, known := s.groups[name]; !known {
			failures = append(failures, fmt.Errorf("%w %q", offsets.ErrUnknownGroup, name))
		}
		all = append(all, s.inAllTopics(name)...)
	}
	if err := cmd.Context().Err(); err != nil {
		return nil, err
	}
	if s.incomplete {
		failures = append(failures, errors.New("not every group could be read"))
	}
	return all, errors.Join(failures...)
}

func (s dirSurvey) inAllTopics(group string) (findings []offsets.Finding) {
	committed := make(map[string]map[int32]kafkastate.Commit)
	for _, topic := range s.groups[group].Subscribed {
		committed[topic] = map[int32]kafkastate.Commit{}
	}
	for p, commit := range s.groups[group].Offsets {
		if commit.Offset < 0 { // which a client commits to say that it has none
			continue
		}
		if committed[p.Topic] == nil {
			committed[p.Topic] = map[int32]kafkastate.Commit{}
		}
		committed[p.Topic][p.Index] = commit
	}
	for _, topic := range slices.Sorted(maps.Keys(committed)) {
		findings = append(findings, s.inTopic(group, topic, committed[topic])...)
	}
	return findings
}

func (s dirSurvey) inTopic(group, topic string, committed map[int32]kafkastate.Commit) (findings []offsets.Finding) {
	indexes := slices.AppendSeq(s.partitionsOf(topic), maps.Keys(committed))
	slices.Sort(indexes)
	for _, index := range slices.Compact(indexes) {
		p := kafkastate.Partition{Topic: topic, Index: index}
		commit, found := committed[index]
		if !found {
			commit.Offset = offsets.Unset
		}
		w := watermarks{offsets.Unset, offsets.Unset, offsets.ErrUnknownPartition}
		if !s.isDeleted(p, commit) {
			w = s.measure(p)
		}
		findings = append(findings, offsets.Finding{Err: w.err, Position: offsets.Position{
			Group: group, Topic: topic, Partition: index, Offset: commit.Offset, LowWatermark: w.low, HighWatermark: w.high,
		}})
	}
	return findings
}

// partitionsOf returns those that a topic is known to have.
func (s dirSurvey) partitionsOf(topic string) (indexes []int32) {
	if s.topics == nil {
		return slices.Collect(maps.Keys(s.copies[topic]))
	}
	for index := range s.topics[topic].Partitions {
		indexes = append(indexes, index)
	}
	return indexes
}

// isDeleted also holds for a commit to an earlier topic of the same name.
func (s dirSurvey) isDeleted(p kafkastate.Partition, commit kafkastate.Commit) bool {
	if s.topics == nil {
		return false
	}
	t := s.topics[p.Topic]
	return p.Index >= t.Partitions || commit.TopicID != [16]byte{} && commit.TopicID != t.ID
}

func (s dirSurvey) measure(p kafkastate.Partition) watermarks {
	w, found := s.measured[p]
	if found {
		return w
	}
	o, err := s.readOffsets(p)
	w = watermarks{o.LogStart, o.HighWatermark, nil}
	if err != nil {
		w = watermarks{offsets.Unset, offsets.Unset, err}
	}
	s.measured[p] = w
	return w
}

func (s dirSurvey) readOffsets(p kafkastate.Partition) (o log.Offsets, err error) {
	copies := s.copies[p.Topic][p.Index]
	if len(copies) == 0 {
		return o, errAbsent
	}
	if err := s.cmd.Context().Err(); err != nil {
		return o, err
	}
	dir := furthest(copies, s.toLogEnd)
	opts := readOptions(s.toLogEnd)
	opts.TopicID = s.topics[p.Topic].ID
	err = withLog(s.cmd, dir, opts, func(l *log.Log) error {
		o = l.Offsets()
		noteHiddenTail(s.cmd, dir, o)
		return nil
	})
	if err != nil {
		return o, fmt.Errorf("%s-%d: %w", p.Topic, p.Index, err)
	}
	return o, nil
}
