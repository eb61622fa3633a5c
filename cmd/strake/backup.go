package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

func newBackupCommand() *cobra.Command {
	var how seam.CopyOptions
	cmd := &cobra.Command{
		Use:   "backup SOURCE DESTINATION",
		Short: "Copy a log, or a directory of logs, beside its writer",
		Long: `Make DESTINATION a copy of SOURCE: a log, a volume, or a broker's data directory.

It works beside a writer, and changes nothing in SOURCE. The copy is an ordinary
directory that needs no object store. In that of a volume or of 'strake serve', each
transaction is committed in all its logs or in none. Of a cluster's node, only a
partition's directory can be copied.

Run again, it copies only what is new, and drops the records that SOURCE has dropped.
If it fails or is interrupted, the last backup stays. It refuses a DESTINATION that
holds anything else. The copy of a deleted log or topic stays, and each run lists it,
until a run with --prune.`,
		Example: `  strake backup orders-0 /mnt/backup/orders-0
  strake backup /var/lib/strake /mnt/backup/strake
  strake backup /var/lib/strake /mnt/backup/strake --prune --recheck`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 || args[0] == "" || args[1] == "" {
				return fmt.Errorf("want a source and a destination, got %q", args)
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			done, err := copyLogs(cmd, args[0], args[1], log.Tier{Open: openStore}, how)
			if errors.Is(err, log.ErrCorrupt) && has(args[1], ".") {
				return fmt.Errorf("%w; the last backup may have those records, and the first one after a repair would drop them", err)
			} else if err != nil {
				return err
			}
			notef(cmd, "backed up %s; copied %s of %s", describeCopy(done), formatSize(done.Copied), formatSize(done.Bytes))
			return nil
		},
	}
	cmd.Flags().BoolVar(&how.Prune, "prune", false, "drop the copies of logs that a directory no longer has, or has made anew")
	cmd.Flags().BoolVar(&how.Recheck, "recheck", false, "read all of the last backup, and not 256 MiB of it, to replace what is damaged")
	return cmd
}

// copyLogs copies from the store if there is no source.
func copyLogs(cmd *cobra.Command, source, destination string, tier log.Tier, how seam.CopyOptions) (seam.CopyReport, error) {
	if source != "" {
		if err := checkDir(source); err != nil {
			return seam.CopyReport{}, err
		}
	}
	if err := checkDestination(destination); err != nil {
		return seam.CopyReport{}, err
	}
	bar := newProgress(cmd, "copying")
	defer bar.clear()
	how.Warn = func(warning error) {
		bar.clear()
		noteWarnings(cmd, []error{warning})
	}
	done, err := seam.Copy(cmd.Context(), source, destination, log.Options{Tier: tier, Progress: bar.update}, how)
	if err != nil {
		return done, err
	}
	bar.clear()
	if done.Committed > 0 {
		notef(cmd, "added %s that the source had decided on, and not yet written", countOf(done.Committed, "commit marker"))
	}
	if done.Aborted > 0 {
		notef(cmd, "added %s, for transactions that were open where the copy ends", countOf(done.Aborted, "abort marker"))
	}
	return done, nil
}

func checkDestination(dir string) error {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return fmt.Errorf("%s is a file; name a directory for the copy", dir)
	}
	if err := checkDir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return checkNoReplica(dir)
}

func describeCopy(done seam.CopyReport) string {
	if done.IsDirectory {
		return countOf(done.Logs, "log")
	}
	return offsetRange(done.Offsets.LogStart, done.Offsets.LogEnd)
}
