package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Digest says what the line of a row shows. The zero Digest shows the main measure:
// the lead's figure, and its ratio to each other subject.
type Digest struct {
	// Measures take the place of the main one.
	Measures []string
	// Own says that every subject is Strake, so that each has a figure and none a ratio.
	Own bool
	// Named puts its measure before each ratio, and shows the other subjects' counts.
	Named bool
}

// Markdown returns one table with a line for each row, and the rows' remarks. It leaves
// out the targets.
func (r *Report) Markdown(digests map[string]Digest) string {
	var table, remarks strings.Builder
	table.WriteString("| Work | Strake | Against |\n|---|---|---|\n")
	section := ""
	for _, row := range r.Rows {
		if row.Section != section {
			section = row.Section
			fmt.Fprintf(&table, "| **%s** | | |\n", section)
		}
		figures, ratios := row.digest(digests[row.ID])
		fmt.Fprintf(&table, "| %s (`%s`) | %s | %s |\n", row.Title, row.ID, cmp.Or(strings.Join(figures, "; "), unmeasured), strings.Join(ratios, "; "))
		for _, remark := range row.remarks() {
			fmt.Fprintf(&remarks, "\n`%s`: %s\n", row.ID, remark)
		}
	}
	return table.String() + remarks.String()
}

func (r *Row) digest(d Digest) (figures, ratios []string) {
	measures := d.Measures
	if measures == nil {
		measures = []string{""}
	}
	for _, measure := range measures {
		var values []string
		name := ""
		if d.Named && measure != "" {
			name = measure + ": "
		}
		for i := range r.Series {
			s := &r.Series[i]
			if s.Measure != measure {
				continue
			}
			value := s.Unit.Format(s.Median())
			variant, isVariant := strings.CutPrefix(s.Subject, r.Lead+", ")
			ratio, compares := r.ratio(s)
			switch {
			case d.Own:
				values = append(values, value+" ("+s.Subject+")")
			case s.Subject == r.Lead:
				values = append(values, value)
			case isVariant:
				values = append(values, value+" ("+variant+")")
			case compares:
				ratios = append(ratios, name+against(ratio, s.Subject))
			case d.Named:
				ratios = append(ratios, name+value+" ("+s.Subject+")")
			}
		}
		if len(values) > 0 {
			figures = append(figures, strings.TrimPrefix(measure+": "+strings.Join(values, ", "), ": "))
		}
	}
	return figures, ratios
}

// against words a ratio, in bold if the lead loses to another log.
func against(ratio float64, subject string) string {
	if limit, isLimit := strings.CutPrefix(subject, LimitPrefix); isLimit {
		return fmt.Sprintf("%.0f%% of bare %s", 100*ratio, limit)
	}
	if ratio < 1 {
		return fmt.Sprintf("**%.2f× %s**", ratio, subject)
	}
	return digits(ratio) + "× " + subject
}

func (r *Report) provenance() string {
	var days []string
	for _, row := range r.Rows {
		days = append(days, row.Measured.Format(time.DateOnly))
	}
	slices.Sort(days)
	text := fmt.Sprintf("Measured on %s: %s.", strings.Join(slices.Compact(days), ", "), r.Machine)
	if r.Quick {
		text += quickWarning
	}
	return text
}

// Fill returns a Markdown page with new text between <!-- bench:table --> and
// <!-- /bench:table -->, and between the like markers for bench:machine.
func (r *Report) Fill(page string, digests map[string]Digest) (string, error) {
	blocks := map[string]string{"machine": r.provenance(), "table": r.Markdown(digests)}
	filled := false
	for name, text := range blocks {
		begin, end := "<!-- bench:"+name+" -->", "<!-- /bench:"+name+" -->"
		before, rest, found := strings.Cut(page, begin)
		if !found {
			continue
		}
		_, after, found := strings.Cut(rest, end)
		if !found {
			return "", fmt.Errorf("%s has no %s after it", begin, end)
		}
		page, filled = before+begin+"\n\n"+strings.TrimSpace(text)+"\n\n"+end+after, true
	}
	if !filled {
		return "", fmt.Errorf("no marker such as %s", "<!-- bench:table -->")
	}
	return page, nil
}
