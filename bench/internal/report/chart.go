package report

import (
	"errors"
	"fmt"
	"html"
	"slices"
	"strings"
)

// LimitPrefix begins the name of a subject that is no log, but the bound on one.
const LimitPrefix = "Limit: "

// The chart's measures, in pixels.
const (
	margin      = 20
	panelWidth  = 440
	labelWidth  = 178
	barWidth    = 160
	barHeight   = 14
	lineHeight  = 20
	titleHeight = 26
	panelGap    = 18
	chartWidth  = 2 * (margin + panelWidth)
)

const (
	ink, faintInk     = "#1f2328", "#59636e"
	leadFill, theirs  = "#0969da", "#afb8c1"
	chartFontFamilies = "-apple-system, 'Segoe UI', Helvetica, Arial, sans-serif"
)

// Chart draws the main measure of some rows as SVG, two panels abreast.
func (r *Report) Chart(ids []string) (string, error) {
	var panels []Row
	for _, row := range r.Rows {
		row.Series = slices.DeleteFunc(slices.Clone(row.Series), func(s Series) bool {
			return s.Measure != "" || s.Subject != row.Lead && strings.HasPrefix(s.Subject, row.Lead) ||
				strings.HasPrefix(s.Subject, LimitPrefix)
		})
		if slices.Contains(ids, row.ID) && len(row.Series) > 0 {
			panels = append(panels, row)
		}
	}
	if len(panels) == 0 {
		return "", errors.New("the chart needs one of the rows " + strings.Join(ids, ", "))
	}
	var body strings.Builder
	y := margin
	for pair := range slices.Chunk(panels, 2) {
		bars := 0
		for column, row := range pair {
			drawPanel(&body, row, margin+column*panelWidth, y)
			bars = max(bars, len(row.Series))
		}
		y += titleHeight + bars*lineHeight + panelGap
	}
	caption := "Medians. " + r.Machine
	if r.Quick {
		caption = "A quick run, whose figures mean nothing."
	}
	drawText(&body, margin, y+4, `font-size="11" fill="`+faintInk+`"`, caption)
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="%s" font-size="12" fill="%s">
<title>Strake beside other logs</title>
<rect width="%[1]d" height="%[2]d" rx="6" fill="#fff"/>
%[5]s</svg>
`, chartWidth, y+margin, chartFontFamilies, ink, &body), nil
}

func drawPanel(out *strings.Builder, row Row, x, y int) {
	title := strings.ReplaceAll(row.Title, "`", "")
	if row.Series[0].Unit == Seconds {
		title += " (less is better)"
	}
	drawText(out, x, y+13, `font-size="13" font-weight="bold"`, title)
	longest := 0.0
	for _, s := range row.Series {
		longest = max(longest, s.Median())
	}
	for i, s := range row.Series {
		top := y + titleHeight + i*lineHeight
		width := max(1, int(barWidth*s.Median()/longest))
		fill, style := theirs, `fill="`+faintInk+`"`
		if s.Subject == row.Lead {
			fill, style = leadFill, `font-weight="bold"`
		}
		drawText(out, x+labelWidth-8, top+11, style+` text-anchor="end"`, s.Subject)
		fmt.Fprintf(out, `<rect x="%d" y="%d" width="%d" height="%d" rx="2" fill="%s"/>`+"\n", x+labelWidth, top, width, barHeight, fill)
		drawText(out, x+labelWidth+width+6, top+11, style, s.Unit.Format(s.Median()))
	}
}

func drawText(out *strings.Builder, x, y int, attributes, text string) {
	fmt.Fprintf(out, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}
