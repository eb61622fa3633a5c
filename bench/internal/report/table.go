package report

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

const (
	met        = "met"
	missed     = "missed"
	excused    = "missed, but the other is met"
	unmeasured = "not measured"
)

const quickWarning = " This was a quick run, whose figures mean nothing."

var columns = []string{"Subject", "Median", "Range", "Ratio", "Target", "Result"}

// A line is a series, or a target that lacks one, as a table shows it.
type line struct {
	subject, median, spread, ratio, target, result string
	either                                         bool
}

func (l line) cells() []string {
	return []string{l.subject, l.median, l.spread, l.ratio, l.target, l.result}
}

func (k Key) label() string {
	if k.Measure == "" {
		return k.Subject
	}
	return k.Subject + ": " + k.Measure
}

func (r *Row) lines() (lines []line) {
	for i := range r.Series {
		lines = append(lines, r.lineOf(&r.Series[i]))
	}
	if slices.ContainsFunc(lines, func(l line) bool { return l.either && l.result == met }) {
		for i, l := range lines {
			if l.either && l.result == missed {
				lines[i].result = excused
			}
		}
	}
	for _, t := range r.Targets {
		if r.Find(t.Key) == nil {
			lines = append(lines, line{subject: t.label(), result: unmeasured})
		}
	}
	return lines
}

func (r *Row) lineOf(s *Series) line {
	l := line{subject: s.label(), median: s.Unit.Format(s.Median())}
	if len(s.Samples) > 1 {
		factor := s.Unit.prefixFor(s.Median()).factor
		l.spread = digits(slices.Min(s.Samples)/factor) + "–" + digits(slices.Max(s.Samples)/factor)
	}
	value, known := r.ratio(s)
	if known {
		l.ratio = digits(value) + "×"
	}
	i := slices.IndexFunc(r.Targets, func(t Target) bool { return t.Key == s.Key })
	if i < 0 {
		return l
	}
	t := r.Targets[i]
	l.either = t.Either
	relation, bound := "≥ ", digits(t.Bound)+"×"
	if t.AtMost {
		relation = "≤ "
	}
	if t.Absolute {
		value, known, bound = s.Median(), true, s.Unit.Format(t.Bound)
	}
	switch l.target = relation + bound; {
	case !known:
		l.result = unmeasured
	case t.metBy(value):
		l.result = met
	default:
		l.result = missed
	}
	return l
}

func (r *Row) remarks() []string {
	if r.Error == "" {
		return r.Notes
	}
	firstLine, _, _ := strings.Cut(r.Error, "\n")
	return append(slices.Clone(r.Notes), "Failed: "+firstLine)
}

// Text returns the row as a table for a terminal.
func (r *Row) Text() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s (%s, %.1f s)\n", strings.ReplaceAll(r.Title, "`", ""), r.ID, r.Seconds)
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "  %s\n", strings.Join(columns, "\t"))
	for _, l := range r.lines() {
		fmt.Fprintf(table, "  %s\n", strings.Join(l.cells(), "\t"))
	}
	_ = table.Flush() // a Builder does not fail
	for _, remark := range r.remarks() {
		fmt.Fprintf(&out, "  %s\n", remark)
	}
	return out.String()
}

// Summary counts the targets by result, and names the rows that missed one.
func (r *Report) Summary() string {
	counts := map[string]int{}
	var short []string
	for _, row := range r.Rows {
		before := counts[missed]
		for _, l := range row.lines() {
			counts[l.result]++
		}
		if counts[missed] > before {
			short = append(short, "`"+row.ID+"`")
		}
	}
	summary := fmt.Sprintf("Targets: %d met, %d missed, %d not measured.", counts[met], counts[missed], counts[unmeasured])
	if len(short) > 0 {
		summary += " The misses are in " + strings.Join(short, ", ") + "."
	}
	if r.Quick {
		summary += quickWarning
	}
	return summary
}
