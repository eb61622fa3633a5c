package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/strake/strake/log"
)

const usage = `Measures Strake beside other logs. Run it in the bench directory:

  go run . -quick                           check that every row works
  go run . -json run.json                   the full run
  go run . -json run.json -merge -rows get  measure one row again
  go run . -rows 'volume-*' -logs 10000     the volume rows, with fewer logs
  go run . -rows 'broker-*,cluster-*'       the brokers, as processes under a Kafka client
  go run . -from a.json,b.json -svg c.svg   show earlier results
  go run . -dir /mnt/disk -sync always -writers 8 -record-size 1024

Flags:
`

const (
	// maxBatchBytes keeps a custom batch within what every peer accepts.
	maxBatchBytes = 8 << 20
	// Each writer has a goroutine and a batch of its own.
	maxWriters, maxWritersBytes = 10_000, 1 << 30
	// A tenth of the logs are opened for comparison, and each takes several inodes.
	minLogs, maxLogs = 10, 1_000_000
	// A tenth of the partitions are compared, and each of three nodes must lead one.
	minPartitions, maxPartitions = 30, 100_000
)

type config struct {
	scale
	quick, list, merge  bool
	dir, cpuProfile     string
	rows, skip, peers   []string
	custom              *load
	programs            programs
	json, from          string
	markdown, svg, show string
}

func parseFlags(args []string, stderr io.Writer) (c config, err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprint(stderr, usage)
		flags.PrintDefaults()
	}
	words := func(into *[]string) func(string) error {
		return func(text string) error {
			*into = strings.Split(strings.ToLower(text), ",")
			return nil
		}
	}
	flags.BoolVar(&c.quick, "quick", false, "use tiny sizes and one round, to check the harness")
	flags.BoolVar(&c.list, "list", false, "list the rows")
	flags.Func("rows", "run only these `rows`, such as get,append-*", words(&c.rows))
	flags.Func("skip", "leave out these `rows`", words(&c.skip))
	flags.Func("peers", "run only Strake and these `peers`: none, or some of "+strings.Join(otherPeers, ","), words(&c.peers))
	rounds := flags.Int("rounds", 0, fmt.Sprintf("take the median of this many rounds (default %d, and %d for brokers)", fullScale.rounds, fullScale.brokers.rounds))
	limit := flags.Duration("limit", fullScale.limit, "end a synced trial, or a slow peer's, after this long")
	span := flags.Duration("span", fullScale.span, "keep the writers of a volume row going for at least this long")
	logs := flags.Int("logs", fullScale.manyLogs, "put this many logs in the volume of volume-open and volume-idle")
	trial := flags.Duration("trial", fullScale.brokers.trial, "time a broker for this long in each round")
	warmUp := flags.Duration("warm-up", fullScale.brokers.warmUp, "warm a Kafka broker up on each workload for at most this long")
	partitions := flags.Int("partitions", fullScale.brokers.held, "put this many partitions in the cluster of cluster-partitions")
	flags.StringVar(&c.programs.strake, "strake", "", "serve with this `binary`, and not one built from the checkout")
	flags.StringVar(&c.programs.baseline, "baseline", "", "let this other `binary` of Strake take turns in the brokers' rows")
	flags.Func("serve-flags", "add these `flags` to strake serve, but not to the baseline", func(text string) error {
		c.programs.flags = strings.Fields(text)
		return nil
	})
	flags.StringVar(&c.dir, "dir", os.TempDir(), "work under this `directory`, on the disk to be measured")
	flags.StringVar(&c.cpuProfile, "cpuprofile", "", "write a CPU profile to this `file`")
	flags.StringVar(&c.json, "json", "", "save the results to this `file` after each row")
	flags.BoolVar(&c.merge, "merge", false, "keep the other rows of the -json file")
	flags.StringVar(&c.from, "from", "", "measure nothing, and take the results from these JSON `files`, such as a.json,b.json: later rows replace earlier ones")
	flags.StringVar(&c.show, "print", "text", "print the results in this `format`: text, markdown or json")
	flags.StringVar(&c.markdown, "markdown", "", "fill the marked places of this Markdown `file`")
	flags.StringVar(&c.svg, "svg", "", "draw the chart in this `file`")

	custom := unsynced(1)
	flags.IntVar(&custom.valueBytes, "record-size", custom.valueBytes, "custom row: `bytes` in a record")
	flags.IntVar(&custom.perBatch, "batch", custom.perBatch, "custom row: `records` in a batch")
	flags.IntVar(&custom.writers, "writers", custom.writers, "custom row: `goroutines` that append")
	flags.Func("sync", "custom row: the `mode`, which is never (default), always, or an interval such as 10ms", func(text string) (err error) {
		custom.sync, err = parseSync(text)
		return err
	})
	if err := flags.Parse(args); err != nil {
		return c, errors.Join(errReported, err)
	}
	if flags.NArg() > 0 {
		return c, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if c.scale = fullScale; c.quick {
		c.scale = quickScale
	}
	flags.Visit(func(f *flag.Flag) {
		switch f.Name {
		case "rounds":
			c.rounds, c.brokers.rounds = *rounds, *rounds
		case "trial":
			c.brokers.trial = *trial
		case "warm-up":
			c.brokers.warmUp = *warmUp
		case "partitions":
			c.brokers.held = *partitions
		case "limit":
			c.limit = *limit
		case "span":
			c.span = *span
		case "logs":
			c.manyLogs = *logs
		case "record-size", "batch", "writers", "sync":
			c.custom = &custom
		}
	})
	if err := c.validate(); err != nil {
		return c, err
	}
	return c, c.checkPaths()
}

// errReported comes with an error that package flag has printed.
var errReported = errors.New("bad flag")

func parseSync(text string) (log.SyncPolicy, error) {
	switch text {
	case "always":
		return log.SyncAlways, nil
	case "never":
		return log.SyncNever, nil
	}
	interval, err := time.ParseDuration(text)
	if err != nil || interval < time.Millisecond { // NATS panics at the shortest
		return 0, errors.New("want always, never or an interval of at least 1ms")
	}
	return log.SyncEvery(interval), nil
}

func (c *config) validate() error {
	for _, name := range c.peers {
		if name != "none" && !slices.Contains(otherPeers, name) {
			return fmt.Errorf("-peers: %q is not none or one of %s", name, strings.Join(otherPeers, ", "))
		}
	}
	switch w := c.custom; {
	case c.rounds < 1 || c.limit <= 0 || c.span <= 0:
		return errors.New("-rounds, -limit and -span must be positive")
	case c.brokers.trial <= 0 || c.brokers.warmUp <= 0:
		return errors.New("-trial and -warm-up must be positive")
	case c.brokers.held < minPartitions || c.brokers.held > maxPartitions:
		return fmt.Errorf("-partitions must be between %d and %d", minPartitions, maxPartitions)
	case c.programs.strake != "" && c.cpuProfile != "":
		return errors.New("-cpuprofile builds the broker with a profiler, so it takes no -strake")
	case c.manyLogs < minLogs || c.manyLogs > maxLogs:
		return fmt.Errorf("-logs must be between %d and %d", minLogs, maxLogs)
	case !slices.Contains([]string{"text", "markdown", "json"}, c.show):
		return fmt.Errorf("-print: %q is not text, markdown or json", c.show)
	case c.merge && c.json == "":
		return errors.New("-merge needs -json")
	case c.merge && c.peers != nil:
		return errors.New("-merge replaces whole rows, so with -peers it would lose the other peers' figures")
	case c.from != "" && (c.json != "" || c.rows != nil || c.skip != nil || c.peers != nil || w != nil):
		return errors.New("-from measures nothing, so it takes no -json, filter or custom row")
	case w == nil:
		return nil
	case w.valueBytes < stampBytes || w.perBatch < 1 || w.writers < 1:
		return fmt.Errorf("-record-size must be at least %d, and -batch and -writers at least 1", stampBytes)
	case w.valueBytes > maxBatchBytes/w.perBatch || w.batchBytes() > maxBatchBytes:
		return fmt.Errorf("-record-size and -batch make a batch of more than %s", size(maxBatchBytes))
	case w.writers > maxWriters || int64(w.writers)*w.batchBytes() > maxWritersBytes:
		return fmt.Errorf("-writers must be at most %d, with at most %s of batches between them", maxWriters, size(maxWritersBytes))
	case c.svg != "" && !c.merge:
		return errors.New("-svg draws only standard rows, so it takes no custom one")
	}
	return nil
}

// checkPaths finds a mistyped path before the run, and not at its end.
func (c *config) checkPaths() error {
	for name, dir := range map[string]string{"-dir": c.dir, "-json": filepath.Dir(c.json), "-svg": filepath.Dir(c.svg)} {
		if info, err := os.Stat(dir); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		} else if !info.IsDir() {
			return fmt.Errorf("%s: %s is not a directory", name, dir)
		}
	}
	for name, program := range map[string]string{"-strake": c.programs.strake, "-baseline": c.programs.baseline} {
		if _, err := exec.LookPath(program); program != "" && err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if c.markdown == "" {
		return nil
	}
	if _, err := os.Stat(c.markdown); err != nil {
		return fmt.Errorf("-markdown: %w", err)
	}
	return nil
}

// choose leaves the rows that pass the filter.
func (c *config) choose(sections []section) ([]section, error) {
	matches := func(pattern, id string) bool {
		matched, _ := path.Match(pattern, id) // a bad pattern matches nothing
		return matched
	}
	for _, pattern := range slices.Concat(c.rows, c.skip) {
		if !slices.ContainsFunc(idsOf(sections), func(id string) bool { return matches(pattern, id) }) {
			return nil, fmt.Errorf("no row matches %q; see -list", pattern)
		}
	}
	for i := range sections {
		sections[i].rows = slices.DeleteFunc(sections[i].rows, func(r row) bool {
			matchesRow := func(pattern string) bool { return matches(pattern, r.id) }
			return c.rows != nil && !slices.ContainsFunc(c.rows, matchesRow) || slices.ContainsFunc(c.skip, matchesRow)
		})
	}
	if len(idsOf(sections)) == 0 {
		return nil, errors.New("-skip leaves no row")
	}
	return sections, nil
}

func idsOf(sections []section) (ids []string) {
	for _, s := range sections {
		for _, r := range s.rows {
			ids = append(ids, r.id)
		}
	}
	return ids
}
