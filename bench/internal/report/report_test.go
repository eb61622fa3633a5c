package report

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTargetsAreJudgedByMedians(t *testing.T) {
	other := Key{Subject: "other"}
	for name, c := range map[string]struct {
		unit   Unit
		target Target
		want   line
	}{
		"a lower rate is slower":  {RecordsPerSecond, Target{other, 4, false, false, false}, line{"other", "2 k rec/s", "1–9", "4×", "≥ 4×", met, false}},
		"a lower time is faster":  {Seconds, Target{other, 4, false, false, false}, line{"other", "2000 s", "1000–9000", "0.25×", "≥ 4×", missed, false}},
		"a ratio can be a bound":  {RecordsPerSecond, Target{other, 1.25, true, false, false}, line{"other", "2 k rec/s", "1–9", "4×", "≤ 1.25×", missed, false}},
		"a size is judged itself": {Bytes, Target{other, 2048, true, true, false}, line{"other", "1.95 KiB", "0.977–8.79", "", "≤ 2 KiB", met, false}},
	} {
		row := Row{Lead: "lead", Targets: []Target{c.target}, Series: []Series{
			{Key{Subject: "lead"}, c.unit, []float64{7000, 9000}},
			{other, c.unit, []float64{9000, 1000, 2000}},
		}}
		require.Equal(t, c.want, row.lines()[1], name)
	}
}

func TestATargetWithoutFiguresIsNotMet(t *testing.T) {
	r := Report{Rows: []Row{{Lead: "lead", Targets: []Target{{Key: Key{Subject: "other"}, AtMost: true}}}}}
	require.Equal(t, "Targets: 0 met, 0 missed, 1 not measured.", r.Summary())
}

func TestOneOfTwoAlternativeTargetsIsEnough(t *testing.T) {
	for bound, want := range map[float64]string{2: "1 met, 0 missed", 3: "0 met, 2 missed"} {
		row := Row{Lead: "lead"}
		for measure, sample := range map[string]float64{"a": 1, "b": 2} {
			row.Add(Key{"lead", measure}, Seconds, 1)
			row.Add(Key{"other", measure}, Seconds, sample)
			row.Targets = append(row.Targets, Target{Key: Key{"other", measure}, Bound: bound, Either: true})
		}
		require.Contains(t, (&Report{Rows: []Row{row}}).Summary(), want)
	}
}

func TestTheTableHasALineARowAndShowsLosses(t *testing.T) {
	series := func(subject, measure string, sample float64) Series {
		return Series{Key{subject, measure}, Seconds, []float64{sample}}
	}
	r := Report{Rows: []Row{
		{ID: "a", Section: "S", Title: "A", Lead: "lead", Targets: []Target{{Key: Key{Subject: "slow"}, Bound: 9}}, Series: []Series{
			series("lead", "", 2), series("lead", "other", 7), series("lead, safe", "", 3),
			series("slow", "", 8), series("fast", "", 1), series(LimitPrefix+"CRC", "", 0.5),
		}},
		{ID: "b", Section: "S", Title: "B", Lead: "small", Series: []Series{series("small", "p50", 1), series("large", "p50", 2)}},
		{ID: "c", Section: "S", Title: "C", Error: "no room"},
	}}
	require.Equal(t, []string{
		"| Work | Strake | Against |", "|---|---|---|", "| **S** | | |",
		"| A (`a`) | 2 s, 3 s (safe) | 4× slow; **0.50× fast**; 25% of bare CRC |",
		"| B (`b`) | p50: 1 s (small), 2 s (large) |  |",
		"| C (`c`) | not measured |  |",
		"", "`c`: Failed: no room", "",
	}, strings.Split(r.Markdown(map[string]Digest{"b": {Own: true, Measures: []string{"p50"}}}), "\n"))
}

func TestFillReplacesOnlyWhatIsBetweenMarkers(t *testing.T) {
	var r Report
	page, err := r.Fill("a\n<!-- bench:table -->old<!-- /bench:table -->\nz", nil)
	require.NoError(t, err)
	require.Equal(t, "a\n<!-- bench:table -->\n\n"+r.Markdown(nil)+"\n<!-- /bench:table -->\nz", page)

	_, err = r.Fill("<!-- bench:table -->", nil)
	require.ErrorContains(t, err, "has no <!-- /bench:table -->")
	_, err = r.Fill("nothing", nil)
	require.ErrorContains(t, err, "no marker")
}
