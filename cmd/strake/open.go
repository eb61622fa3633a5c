package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/s3store"
)

// openStore is every command's [log.Tier.Open].
func openStore(url string) (log.Store, error) {
	if strings.HasPrefix(strings.ToLower(url), "s3:") {
		return s3store.Open(url)
	}
	return log.OpenDirStore(url)
}

// readOptions are those of a command that only reads.
func readOptions(toLogEnd bool) log.Options {
	opts := log.Options{ReadOnly: true}
	if toLogEnd {
		opts.Mode = log.Standalone
	}
	return opts
}

// changeOptions are those of a command that changes an existing log.
func changeOptions(dryRun bool) log.Options {
	return log.Options{MustExist: true, ReadOnly: dryRun}
}

// withLog opens a log for the length of use, and says what recovery did.
func withLog(cmd *cobra.Command, dir string, opts log.Options, use func(*log.Log) error) error {
	opts.Tier.Open = openStore
	if err := checkDir(dir); err != nil && (opts.ReadOnly || opts.MustExist || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	if !opts.ReadOnly && isDataDir(dir) {
		return errDataDir(dir)
	}
	l, err := log.Open(dir, opts)
	if errors.Is(err, log.ErrNotLog) && isDataDir(dir) {
		return errDataDir(dir)
	} else if err != nil {
		return err
	}
	noteRecovery(cmd, l.Recovery(), opts.ReadOnly)
	err = use(l)
	if closeErr := l.Close(); closeErr != nil && !errors.Is(err, closeErr) {
		return errors.Join(err, closeErr)
	}
	return err
}

func errDataDir(dir string) error {
	return fmt.Errorf("%s is a data directory; name one of the partitions in it", dir)
}

func checkDir(dir string) error {
	info, err := os.Stat(dir)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", dir, pathErr.Err)
	}
	if !info.IsDir() {
		return fmt.Errorf("%s is a file; name the directory of its log, or try 'strake dump'", dir)
	}
	return nil
}

// isVacant reports whether dir is missing or empty.
func isVacant(dir string) bool {
	entries, err := os.ReadDir(dir)
	return len(entries) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist))
}

func noteRecovery(cmd *cobra.Command, r log.Recovery, readOnly bool) {
	for _, warning := range r.Warnings {
		notef(cmd, "warning: %v", warning)
	}
	if readOnly {
		return
	}
	for _, torn := range r.Torn {
		notef(cmd, "cut off %s", describeTorn(torn))
	}
	if r.AbortedTransactions > 0 {
		notef(cmd, "aborted %s that an earlier writer left open", countOf(r.AbortedTransactions, "transaction"))
	}
}

func describeTorn(t log.TornWrite) string {
	text := fmt.Sprintf("an unfinished write of %s at byte %d of %s (offset %d)", countOf(t.Length, "byte"), t.Position, t.Path, t.Offset)
	if t.SavedTo != "" {
		text += ", saved in " + t.SavedTo
	}
	return text
}

// noteHiddenTail says when a log has more than a read will show.
func noteHiddenTail(cmd *cobra.Command, dir string, o log.Offsets) {
	if o.LogEnd > o.HighWatermark {
		notef(cmd, "%s has %s above its high watermark; --to-log-end includes them", dir, offsetRange(o.HighWatermark, o.LogEnd))
	}
}
