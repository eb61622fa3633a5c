package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

type cleanCommand struct {
	options      log.Options
	roll, dryRun bool
}

func newCleanCommand() *cobra.Command {
	var c cleanCommand
	cmd := oneDir(&cobra.Command{
		Use:   "clean DIR",
		Short: "Run one pass of retention, compaction or tiering",
		Long: `Run one pass of retention, compaction or tiering on the log in DIR, and say what it freed.

Retention drops whole segments, oldest first. Compaction keeps the latest record of
each key, and drops every record that has no key. Tiering copies segments to an object
store, whose URL the log then remembers; for s3:// the endpoint and keys come from
the AWS_* variables. A limit of 0 keeps nothing.

Compaction, tiering and --acknowledged leave out the active segment, unless --roll seals it first.`,
		Example: `  strake clean orders-0 --retention 7d --retention-bytes 10GiB --dry-run
  strake clean jobs-0 --acknowledged
  strake clean prices-0 --compact --roll
  strake clean orders-0 --tier s3://bucket/logs --local-retention-bytes 1GiB`,
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd, args[0]) },
	})
	o := &c.options
	age, size := zeroKeepsNone(parseDuration), zeroKeepsNone(parseSize)
	addFlag(cmd, &o.Retention.Age, age, "retention", "", "drop segments whose records are all older than this `DURATION`, such as 7d")
	addFlag(cmd, &o.Retention.Bytes, size, "retention-bytes", "", "drop segments while at least this `SIZE` is left")
	cmd.Flags().BoolVar(&o.Retention.Acknowledged, "acknowledged", false, "drop segments in which no cursor has a record left to read")
	cmd.Flags().BoolVar(&o.Compaction.Enabled, "compact", false, "keep only the latest record of each key")
	addFlag(cmd, &o.Compaction.TombstoneAge, age, "tombstone-age", "1d", "keep a tombstone for this `DURATION` after its first compaction")
	addFlag(cmd, &o.Compaction.KeyMapBytes, sizeBetween(1<<10, math.MaxInt64), "key-map-bytes", "128MiB", "hold keys in this `SIZE` of memory; more keys take more passes")
	addFlag(cmd, &o.SegmentBytes, parseStoredSize, "segment-bytes", "1GiB", "join compacted segments up to this `SIZE`")
	addFlag(cmd, &o.Tier.URL, parseStoreURL, "tier", "", "copy segments to the store at this `URL`: file:///path or s3://bucket/prefix")
	addFlag(cmd, &o.Tier.Local.Age, age, "local-retention", "", "remove copied segments from the local disk after this `DURATION`")
	addFlag(cmd, &o.Tier.Local.Bytes, size, "local-retention-bytes", "", "remove copied segments from the local disk while at least this `SIZE` is left")
	cmd.Flags().BoolVar(&c.roll, "roll", false, "start a new segment first, so that the latest records are included")
	addDryRunFlag(cmd, &c.dryRun)
	cmd.MarkFlagsMutuallyExclusive("compact", "tier")
	return cmd
}

func (c *cleanCommand) run(cmd *cobra.Command, dir string) error {
	bar := newProgress(cmd, "cleaning")
	c.options.MustExist, c.options.ReadOnly, c.options.Progress = true, c.dryRun, bar.update
	return withLog(cmd, dir, c.options, func(l *log.Log) error {
		before, err := l.Metadata(cmd.Context(), log.MetadataFilter{Count: 1})
		if err != nil {
			return err
		}
		tiered := c.options.Tier.URL != "" || before.StoreURL != ""
		if err := c.checkFlags(tiered); err != nil {
			return err
		}
		if c.options.Retention.Acknowledged && len(before.Cursors) == 0 {
			notef(cmd, "the log has no cursor, so no record counts as acknowledged")
		}
		if c.options.Compaction.Enabled {
			if err := requireKeys(cmd.Context(), l); err != nil {
				return err
			}
		}
		done, err := c.clean(cmd, l)
		bar.clear()
		if said := c.noteOutcome(cmd, done); err != nil {
			return err
		} else if !said {
			notef(cmd, "nothing to clean")
		}
		return c.noteWorkLeft(cmd, l, done, tiered)
	})
}

func (c *cleanCommand) checkFlags(tiered bool) error {
	switch o, none := &c.options, (log.Retention{}); {
	case tiered:
	case o.Tier.Local != none:
		return usagef("the log is not tiered, so local retention needs --tier")
	case o.Retention == none && !o.Compaction.Enabled && !c.roll:
		return usagef("say what to do: --retention, --retention-bytes, --acknowledged, --compact or --tier")
	}
	return nil
}

// requireKeys refuses a log that compaction would empty, such as one of plain lines.
func requireKeys(ctx context.Context, l *log.Log) error {
	keyless := false
	err := l.Scan(ctx, log.Earliest, log.ReadReplica, func(v *record.View) bool {
		keyless = v.Key == nil
		return keyless
	})
	if err == nil && keyless {
		return errors.New("no record has a key, so compaction would drop them all; 'strake trim' does that on purpose")
	}
	return err
}

func (c *cleanCommand) clean(cmd *cobra.Command, l *log.Log) (log.Cleaned, error) {
	if c.roll && !c.dryRun {
		if err := l.Roll(); err != nil {
			return log.Cleaned{}, err
		}
	}
	if err := c.noteExpiring(cmd, l); err != nil {
		return log.Cleaned{}, err
	}
	if c.dryRun {
		return l.PlanClean(cmd.Context())
	}
	return l.Clean(cmd.Context())
}

// noteExpiring says which offsets retention is about to drop.
func (c *cleanCommand) noteExpiring(cmd *cobra.Command, l *log.Log) error {
	full := l.Options()
	cheap := full
	cheap.Compaction.Enabled = false // planning a compaction costs as much as doing it
	if err := l.Reconfigure(cheap); err != nil {
		return err
	}
	plan, err := l.PlanClean(cmd.Context())
	if start := l.Offsets().LogStart; err == nil && plan.Deleted.LogStart > start {
		noteDropping(cmd, c.dryRun, start, plan.Deleted.LogStart)
		noteUnread(cmd, l, plan.Deleted.LogStart, c.dryRun)
	}
	return cmp.Or(err, l.Reconfigure(full))
}

func (c *cleanCommand) noteOutcome(cmd *cobra.Command, done log.Cleaned) (said bool) {
	note := func(happened bool, format string, args ...any) {
		if happened {
			notef(cmd, format, args...)
			said = true
		}
	}
	freed := tense(c.dryRun, "freed", "would free")
	deleted, compacted, copied, evicted := done.Deleted, done.Compacted, done.Tiered, done.Evicted
	note(deleted.Segments > 0, "retention %s %s in %s", freed, formatSize(deleted.Bytes), countOf(deleted.Segments, "segment"))
	note(compacted.Passes > 0, "compaction %s %s in %s", freed, formatSize(compacted.Bytes), countOf(compacted.Records, "record"))
	note(copied.Segments > 0, "tiering %s %s in %s to the store", tense(c.dryRun, "copied", "would copy"), formatSize(copied.Bytes), countOf(copied.Segments, "segment"))
	note(evicted.Segments > 0, "tiering %s %s in %s on the local disk", freed, formatSize(evicted.Bytes), countOf(evicted.Segments, "segment"))
	return said
}

// noteWorkLeft says what compaction, tiering and --acknowledged could not reach.
func (c *cleanCommand) noteWorkLeft(cmd *cobra.Command, l *log.Log, done log.Cleaned, tiered bool) error {
	needsStable := tiered || c.options.Compaction.Enabled
	if !needsStable && !c.options.Retention.Acknowledged {
		return nil
	}
	m, err := l.Metadata(cmd.Context(), log.MetadataFilter{})
	if err != nil {
		return err
	}
	hasLag := func(c log.CursorInfo) bool { return c.Lag > 0 }
	if !needsStable && (len(m.Cursors) == 0 || slices.ContainsFunc(m.Cursors, hasLag)) { // a roll would free nothing
		return nil
	}
	if o := m.Offsets; needsStable && o.LastStable < o.LogEnd {
		notef(cmd, "nothing from the last stable offset, %d, on can be compacted or tiered yet; see 'strake describe'", o.LastStable)
	}
	local := slices.DeleteFunc(m.Segments, func(s log.SegmentInfo) bool { return !s.Local || s.EndOffset <= done.Deleted.LogStart })
	// A limit that takes every local segment rolls the active one by itself.
	if len(local) == 0 || c.dryRun && done.Evicted.Segments >= len(local) {
		return nil
	}
	switch active := local[len(local)-1]; {
	case active.Bytes == 0:
	case c.roll:
		notef(cmd, "a dry run cannot roll, so this leaves out the active segment, with %s", offsetRange(active.BaseOffset, active.EndOffset))
	default:
		notef(cmd, "the active segment, with %s, was left out; --roll includes it", offsetRange(active.BaseOffset, active.EndOffset))
	}
	return nil
}
