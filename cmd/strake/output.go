package main

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
)

// errPipeClosed means that nobody reads standard output any more, as after
// "| head". That is no failure, unlike a broken connection to a store.
var errPipeClosed = errors.New("standard output is closed")

type pipeWriter struct{ io.Writer }

func (w pipeWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		err = errPipeClosed
	}
	return n, err
}

// notef prints a line to standard error.
func notef(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintf(cmd.ErrOrStderr(), "strake: "+format+"\n", args...)
}

func noteWarnings(cmd *cobra.Command, warnings []error) {
	for _, warning := range warnings {
		notef(cmd, "warning: %v", warning)
	}
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

// countOf returns such as "1 record" or "2 batches".
func countOf[N int | int64](n N, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case noun == "entry":
		return fmt.Sprintf("%d entries", n)
	case noun == "batch" || noun == "pass":
		return fmt.Sprintf("%d %ses", n, noun)
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// offsetRange names the offsets from first up to, but without, end.
func offsetRange(first, end int64) string {
	switch {
	case end < 0:
		return fmt.Sprintf("offsets from %d on", first)
	case end <= first:
		return "no offsets"
	case end == first+1:
		return fmt.Sprintf("offset %d", first)
	}
	return fmt.Sprintf("offsets %d to %d", first, end-1)
}

func formatSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func formatTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

// millis returns -1 for the zero time.
func millis(t time.Time) int64 {
	if t.IsZero() {
		return -1
	}
	return t.UnixMilli()
}

// tense chooses the words for what is done, or in a dry run would be.
func tense(dryRun bool, done, wouldDo string) string {
	if dryRun {
		return wouldDo
	}
	return done
}
