package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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
	if err := checkTarget(dir, opts); err != nil {
		return err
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

// checkTarget returns why dir is no place to open a log with these options.
func checkTarget(dir string, opts log.Options) error {
	mayCreate := !opts.ReadOnly && !opts.MustExist
	err := checkDir(dir)
	switch {
	case mayCreate && errors.Is(err, fs.ErrNotExist):
		return checkNoReplica(dir)
	case err == nil && !opts.ReadOnly && isDataDir(dir):
		return errDataDir(dir)
	case err == nil && (!opts.ReadOnly || opts.MustExist): // the second is a dry run
		return checkNoReplica(dir)
	}
	return err
}

func errDataDir(dir string) error {
	if isVolumeDir(dir) && !isBrokerDir(dir) {
		return fmt.Errorf("%s is a volume; name one of the logs in it", dir)
	}
	return fmt.Errorf("%s is a data directory; name one of the partitions in it", dir)
}

func checkDir(dir string) error {
	info, err := os.Stat(dir)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("%s: %w", dir, pathErr.Err)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(brokenLink(dir), err)
	} else if err != nil {
		return err
	}
	if !info.IsDir() {
		return fmt.Errorf("%s is a file; name the directory of its log, or try 'strake dump'", dir)
	}
	return checkNoWholeCluster(dir)
}

// brokenLink takes a path that does not exist, and returns an error if it is a link.
// That does not match [fs.ErrNotExist], since nothing may be created in its place.
func brokenLink(path string) error {
	target, err := os.Readlink(filepath.Clean(path))
	if err != nil {
		return nil
	}
	return fmt.Errorf("%s is a link to %s, which does not exist", path, target)
}

// isVacant reports whether a log would be created in dir: it is missing, or holds
// only other people's files.
func isVacant(dir string) bool {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return errors.Is(checkDir(dir), fs.ErrNotExist)
	}
	return !slices.ContainsFunc(entries, showsLog) && !isDataDir(dir)
}

func noteRecovery(cmd *cobra.Command, r log.Recovery, readOnly bool) {
	noteWarnings(cmd, r.Warnings)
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
