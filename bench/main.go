// Bench measures Strake beside other logs and beside the limits of the machine.
// The method is in docs/benchmarks.md, and "go run . -h" lists the flags.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"time"

	"github.com/strake/strake/bench/internal/report"
)

func main() {
	exitIfChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	switch {
	case errors.Is(err, flag.ErrHelp):
	case errors.Is(err, errReported):
		os.Exit(2)
	case err != nil:
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, err := parseFlags(args, stderr)
	if err != nil {
		return err
	}
	l := &lab{scale: c.scale, ctx: ctx, peers: c.peers, cpuProfile: c.cpuProfile, programs: c.programs, progress: stderr, dataSets: map[string]any{}}
	sections := l.sections()
	if c.custom != nil {
		sections = []section{l.customSection(*c.custom)}
	}
	if sections, err = c.choose(sections); err != nil {
		return err
	}
	if c.list {
		for _, s := range sections {
			for _, r := range s.rows {
				fmt.Fprintf(stdout, "%-28s %s\n", r.id, strings.ReplaceAll(r.title, "`", ""))
			}
		}
		return nil
	}
	order := idsOf(l.sections())
	results, err := c.startingPoint(order)
	if err != nil {
		return err
	}
	printRow := func(row report.Row) {
		if c.show == "text" {
			fmt.Fprintln(stdout, row.Text())
		}
	}
	if c.from != "" {
		for _, row := range results.Rows {
			printRow(row)
		}
		return c.publish(results, stdout)
	}
	var failed error
	err = c.measure(l, sections, func(row report.Row) error {
		printRow(row)
		if row.Error != "" {
			failed = errors.Join(failed, fmt.Errorf("%s: %s", row.ID, row.Error))
		}
		if results.Put(row, order); c.json == "" {
			return nil
		}
		return results.Save(c.json)
	})
	if err != nil {
		return err
	}
	return errors.Join(failed, c.publish(results, stdout))
}

// startingPoint returns the results that there are before anything is measured.
func (c *config) startingPoint(order []string) (*report.Report, error) {
	if c.from != "" {
		return report.LoadAll(strings.Split(c.from, ","), order)
	}
	machine := append(describeSystem(c.dir), fmt.Sprint(runtime.GOMAXPROCS(0), " cores"), runtime.Version())
	fresh := &report.Report{Machine: strings.Join(machine, ", "), Quick: c.quick}
	if !c.merge {
		return fresh, nil
	}
	earlier, err := report.Load(c.json)
	if err != nil {
		return nil, err
	}
	if err := earlier.Comparable(fresh); err != nil {
		return nil, fmt.Errorf("%s: %w", c.json, err)
	}
	return earlier, nil
}

// measure hands each row to done, unless it was interrupted.
func (c *config) measure(l *lab, sections []section, done func(report.Row) error) (err error) {
	if l.dir, err = os.MkdirTemp(c.dir, "strake-bench"); err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, l.dropDataSets(), l.kafka.stop(), os.RemoveAll(l.dir)); l.ctx.Err() != nil {
			err = errors.New("interrupted")
		}
	}()
	return profiled(c.cpuProfile, func() error { return l.measureAll(sections, done) })
}

// profiled writes a CPU profile of work to a file, unless its path is empty.
func profiled(path string, work func() error) (err error) {
	if path == "" {
		return work()
	}
	profile, err := os.Create(path)
	if err != nil {
		return err
	}
	defer closing(profile, &err)
	if err := pprof.StartCPUProfile(profile); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	return work()
}

func (l *lab) measureAll(sections []section, done func(report.Row) error) error {
	started, n, total := time.Now(), 0, len(idsOf(sections))
	for _, s := range sections {
		for _, r := range s.rows {
			n++
			fmt.Fprintf(l.progress, "[%d/%d at %s] %s ", n, total, time.Since(started).Round(time.Second), r.id)
			result := l.measure(r)
			result.Section = s.title
			fmt.Fprintln(l.progress)
			if err := l.ctx.Err(); err != nil {
				return err
			}
			if err := done(result); err != nil {
				return err
			}
		}
		if err := l.dropDataSets(); err != nil {
			return err
		}
	}
	return nil
}

// publish prints what the rows have not, and writes the page and the chart.
func (c *config) publish(results *report.Report, stdout io.Writer) error {
	switch c.show {
	case "text":
		fmt.Fprintf(stdout, "%s\n%s\n", results.Machine, strings.ReplaceAll(results.Summary(), "`", ""))
	case "markdown":
		fmt.Fprint(stdout, results.Markdown(digests))
	case "json":
		data, err := results.JSON()
		if err != nil {
			return err
		}
		fmt.Fprintf(stdout, "%s", data)
	}
	if c.markdown != "" {
		if err := fillPage(c.markdown, results); err != nil {
			return err
		}
	}
	if c.svg == "" {
		return nil
	}
	chart, err := results.Chart(charted)
	if err != nil {
		return err
	}
	return os.WriteFile(c.svg, []byte(chart), 0o644)
}

func fillPage(path string, results *report.Report) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	filled, err := results.Fill(string(page), digests)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(path, []byte(filled), 0o644)
}
