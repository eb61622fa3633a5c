//go:build kafka

package oracle

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
)

// An allowance is one case of a row in the docs' table of differences. A row has:
//
//   - Requests: their names, with commas between them.
//   - Case: labels of answers, with semicolons between them, or "any".
//   - Fields: each in backquotes, or "any". A field covers all that is below it, and may be
//     qualified, as in `Partitions.ErrorCode` or `Configs[retention.ms]`. If only one of the
//     brokers closes the connection, the field is `connection`.
//   - What differs, and why.
type allowance struct {
	requests []string
	label    string
	fields   []*regexp.Regexp // nil for any
	occurred atomic.Bool
}

type allowances []*allowance

var listed allowances

var (
	backquoted = regexp.MustCompile("`([^`]+)`")
	fieldStep  = regexp.MustCompile(`(\w+)(\[[^\]]*\])?`)
)

func readDifferences(path string) (all allowances, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	_, section, _ := strings.Cut(string(text), "# Differences from Kafka\n")
	_, rows, ok := strings.Cut(section, "|---|\n")
	if !ok {
		return nil, fmt.Errorf("%s has no table of differences from Kafka", path)
	}
	for row := range strings.Lines(rows) {
		if !strings.HasPrefix(row, "|") {
			break
		}
		cells := strings.Split(strings.Trim(row, "| \n"), " | ")
		if len(cells) != 4 {
			return nil, fmt.Errorf("%s: this row needs four cells: %s", path, row)
		}
		var fields []*regexp.Regexp
		for _, field := range backquoted.FindAllStringSubmatch(cells[2], -1) {
			fields = append(fields, fieldPattern(field[1]))
		}
		if fields == nil && cells[2] != "any" {
			return nil, fmt.Errorf("%s: this row names no field: %s", path, row)
		}
		for label := range strings.SplitSeq(strings.ReplaceAll(cells[1], "`", ""), "; ") {
			all = append(all, &allowance{requests: strings.Split(cells[0], ", "), label: label, fields: fields})
		}
	}
	return all, nil
}

func fieldPattern(field string) *regexp.Regexp {
	var steps []string
	for _, step := range fieldStep.FindAllStringSubmatch(field, -1) {
		if step[2] == "" {
			steps = append(steps, step[1]+`(\[[^\]]*\])?`)
		} else {
			steps = append(steps, regexp.QuoteMeta(step[0]))
		}
	}
	return regexp.MustCompile(`(^|\.)` + strings.Join(steps, `\.`) + `($|\.)`)
}

func (all allowances) allows(id answerID, path string) (allowed bool) {
	matches := func(field *regexp.Regexp) bool { return field.MatchString(path) }
	// The docs write InitProducerId, as Kafka does, and kmsg InitProducerID.
	names := func(request string) bool { return strings.EqualFold(request, id.key.Name()) }
	for _, a := range all {
		if slices.ContainsFunc(a.requests, names) && (a.label == "any" || a.label == id.label) &&
			(a.fields == nil || slices.ContainsFunc(a.fields, matches)) {
			a.occurred.Store(true)
			allowed = true
		}
	}
	return allowed
}

func (all allowances) checkAllOccurred() error {
	var stale []error
	for _, a := range all {
		if !a.occurred.Load() {
			stale = append(stale, fmt.Errorf("the docs list a difference that did not occur: %s, %q", strings.Join(a.requests, ", "), a.label))
		}
	}
	return errors.Join(stale...)
}
