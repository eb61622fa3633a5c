// Package report holds the results of a benchmark, and shows them as text,
// Markdown and SVG. Everything shown derives from what is saved as JSON.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// A Report is the rows measured on one machine.
type Report struct {
	Machine string `json:"machine"`
	// Quick says that the sizes were too small for the figures to mean anything.
	Quick bool  `json:"quick"`
	Rows  []Row `json:"rows"`
}

// A Row is one kind of work, done in turns by several subjects in one run.
type Row struct {
	ID       string    `json:"id"`
	Section  string    `json:"section"`
	Title    string    `json:"title"`
	Measured time.Time `json:"measured"`
	Seconds  float64   `json:"seconds"`
	// Lead is the subject that the others are compared with.
	Lead    string   `json:"lead"`
	Series  []Series `json:"series"`
	Targets []Target `json:"targets,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	Error   string   `json:"error,omitempty"`
}

// A Key names a series within its row. The row's main measure has no name.
type Key struct {
	Subject string `json:"subject"`
	Measure string `json:"measure,omitempty"`
}

// A Series is one figure, with a sample from each round.
type Series struct {
	Key
	Unit    Unit      `json:"unit"`
	Samples []float64 `json:"samples"`
}

// A Target bounds how many times as fast as a series its row's lead is or, if
// it is absolute, the series itself.
type Target struct {
	Key
	Bound    float64 `json:"bound"`
	AtMost   bool    `json:"atMost,omitempty"`
	Absolute bool    `json:"absolute,omitempty"`
	// Either marks those targets of a row of which one is enough.
	Either bool `json:"either,omitempty"`
}

func (t Target) metBy(value float64) bool {
	if t.AtMost {
		return value <= t.Bound
	}
	return value >= t.Bound
}

// Median returns the middle of the samples.
func (s *Series) Median() float64 {
	sorted := slices.Sorted(slices.Values(s.Samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Find returns a series, or nil.
func (r *Row) Find(key Key) *Series {
	if i := slices.IndexFunc(r.Series, func(s Series) bool { return s.Key == key }); i >= 0 {
		return &r.Series[i]
	}
	return nil
}

// Add adds a sample to a series, which it creates if need be.
func (r *Row) Add(key Key, unit Unit, sample float64) {
	if s := r.Find(key); s != nil {
		s.Samples = append(s.Samples, sample)
	} else {
		r.Series = append(r.Series, Series{key, unit, []float64{sample}})
	}
}

// ratio returns how many times as fast as s the lead is, if they compare.
func (r *Row) ratio(s *Series) (float64, bool) {
	lead := r.Find(Key{r.Lead, s.Measure})
	switch {
	case lead == nil || lead == s || s.Unit == Count || s.Unit == Bytes:
		return 0, false
	case s.Unit == Seconds:
		return s.Median() / lead.Median(), true
	}
	return lead.Median() / s.Median(), true
}

// Put adds a row, or replaces the whole of the one with its ID, so that no ratio
// spans two runs. It keeps the rows in the order of ids.
func (r *Report) Put(row Row, ids []string) {
	r.Rows = append(slices.DeleteFunc(r.Rows, func(old Row) bool { return old.ID == row.ID }), row)
	slices.SortStableFunc(r.Rows, func(a, b Row) int { return slices.Index(ids, a.ID) - slices.Index(ids, b.ID) })
}

// Comparable returns an error unless the rows of two reports can stand side by side.
func (r *Report) Comparable(other *Report) error {
	switch {
	case r.Quick != other.Quick:
		return errors.New("quick and full runs cannot be merged")
	case r.Machine != other.Machine:
		return fmt.Errorf("runs on different machines cannot be merged: %s; and %s", r.Machine, other.Machine)
	}
	return nil
}

// LoadAll reads one or more files, whose rows replace those of the files before them.
// It keeps the rows in the order of ids.
func LoadAll(paths, ids []string) (all *Report, _ error) {
	for _, path := range paths {
		r, err := Load(path)
		if err != nil {
			return nil, err
		}
		if all == nil {
			all = &Report{Machine: r.Machine, Quick: r.Quick}
		}
		if err := all.Comparable(r); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for _, row := range r.Rows {
			all.Put(row, ids)
		}
	}
	return all, nil
}

// Load reads what Save wrote.
func Load(path string) (*Report, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var r Report
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(r.Rows) == 0 {
		return nil, fmt.Errorf("%s holds no results", path)
	}
	for _, row := range r.Rows {
		if slices.ContainsFunc(row.Series, func(s Series) bool { return len(s.Samples) == 0 }) {
			return nil, fmt.Errorf("%s: row %s has a series without samples", path, row.ID)
		}
	}
	return &r, nil
}

// JSON returns the report as Save writes it.
func (r *Report) JSON() ([]byte, error) {
	data, err := json.MarshalIndent(r, "", " ")
	return append(data, '\n'), err
}

// Save replaces a file at once, so that an interrupted run leaves whole rows.
func (r *Report) Save(path string) error {
	data, err := r.JSON()
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
