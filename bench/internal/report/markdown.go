package report

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Markdown returns a table for each section.
func (r *Report) Markdown() string {
	var sections []string
	for rows := r.Rows; len(rows) > 0; {
		n := slices.IndexFunc(rows, func(row Row) bool { return row.Section != rows[0].Section })
		if n < 0 {
			n = len(rows)
		}
		sections, rows = append(sections, sectionMarkdown(rows[:n])), rows[n:]
	}
	return strings.Join(sections, "\n")
}

func sectionMarkdown(rows []Row) string {
	var table, remarks strings.Builder
	fmt.Fprintf(&table, "### %s\n\n| Work | %s |\n|---|---|--:|--:|--:|--:|---|\n", rows[0].Section, strings.Join(columns, " | "))
	for _, row := range rows {
		work := fmt.Sprintf("%s (`%s`)", row.Title, row.ID)
		for _, l := range row.lines() {
			if l.result == missed {
				l.result = "**" + missed + "**"
			}
			fmt.Fprintf(&table, "| %s | %s |\n", work, strings.Join(l.cells(), " | "))
			work = ""
		}
		for _, remark := range row.remarks() {
			fmt.Fprintf(&remarks, "\n`%s`: %s\n", row.ID, remark)
		}
	}
	return table.String() + remarks.String()
}

func (r *Report) provenance() string {
	var days []string
	for _, row := range r.Rows {
		days = append(days, row.Measured.Format(time.DateOnly))
	}
	slices.Sort(days)
	return fmt.Sprintf("Measured on %s: %s.", strings.Join(slices.Compact(days), ", "), r.Machine)
}

// Fill returns a Markdown page with new text between each pair of markers, such
// as <!-- bench:tables --> and <!-- /bench:tables -->. The other two pairs are
// bench:machine and bench:summary.
func (r *Report) Fill(page string) (string, error) {
	blocks := map[string]string{"machine": r.provenance(), "summary": r.Summary(), "tables": r.Markdown()}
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
		return "", fmt.Errorf("no marker such as %s", "<!-- bench:tables -->")
	}
	return page, nil
}
