package report

import (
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
		"a lower rate is slower":  {RecordsPerSecond, Target{other, 4, false, false}, line{"other", "2 k rec/s", "1–9", "4×", "≥ 4×", met}},
		"a lower time is faster":  {Seconds, Target{other, 4, false, false}, line{"other", "2000 s", "1000–9000", "0.25×", "≥ 4×", missed}},
		"a ratio can be a bound":  {RecordsPerSecond, Target{other, 1.25, true, false}, line{"other", "2 k rec/s", "1–9", "4×", "≤ 1.25×", missed}},
		"a size is judged itself": {Bytes, Target{other, 2048, true, true}, line{"other", "1.95 KiB", "0.977–8.79", "", "≤ 2 KiB", met}},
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

func TestFillReplacesOnlyWhatIsBetweenMarkers(t *testing.T) {
	var r Report
	page, err := r.Fill("a\n<!-- bench:summary -->old<!-- /bench:summary -->\nz")
	require.NoError(t, err)
	require.Equal(t, "a\n<!-- bench:summary -->\n\n"+r.Summary()+"\n\n<!-- /bench:summary -->\nz", page)

	_, err = r.Fill("<!-- bench:tables -->")
	require.ErrorContains(t, err, "has no <!-- /bench:tables -->")
	_, err = r.Fill("nothing")
	require.ErrorContains(t, err, "no marker")
}
