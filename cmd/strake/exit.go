package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

const (
	exitOK = iota
	exitFailure
	exitUsage
)

// A usageError is a wrong call that only the command itself can recognise.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A failure is an error of a command that was rightly called.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// An advised error knows better than its kind does what to do about it.
type advised struct {
	error
	advice string
}

func (a advised) Unwrap() error { return a.error }

// errReported fails a command that has already said why.
var errReported = errors.New("failed")

// markFailures tells the errors of running commands from those with which cobra
// refuses a call, and makes it a wrong call to name no command.
func markFailures(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		markFailures(sub)
	}
	run := cmd.RunE
	if !cmd.Runnable() {
		run = requireSubcommand
	}
	if run == nil {
		return
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if _, wrongCall := errors.AsType[usageError](err); err == nil || wrongCall {
			return err
		}
		return failure{err}
	}
}

func requireSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usagef("unknown command %q for %q", args[0], cmd.CommandPath())
	}
	fmt.Fprintln(cmd.ErrOrStderr(), cmd.UsageString())
	return usagef("name a command")
}

// knownCommand makes it a wrong call to ask for help on what does not exist.
func knownCommand(help *cobra.Command, args []string) error {
	cmd, rest, err := help.Root().Find(args)
	if err == nil && len(rest) > 0 && cmd.HasSubCommands() {
		return requireSubcommand(cmd, rest)
	}
	return err
}

// exitCode reports how cmd ended.
func exitCode(cmd *cobra.Command, err error) int {
	_, failed := errors.AsType[failure](err)
	switch {
	case errors.Is(err, errReported):
		return exitFailure
	case err == nil, errors.Is(err, errPipeClosed):
		return exitOK
	case !failed:
		notef(cmd, "%v\nSee '%s --help'.", err, cmd.CommandPath())
		return exitUsage
	}
	report(cmd, err)
	return exitFailure
}

// report prints an error, and what to do about it.
func report(cmd *cobra.Command, err error) {
	message := strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted")
	if cause := context.Cause(cmd.Context()); cause != nil {
		message = strings.ReplaceAll(message, cause.Error(), "interrupted")
	}
	notef(cmd, "%s", message)
	if next := advice(err); next != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), next)
	}
}

func advice(err error) string {
	if a, ok := errors.AsType[advised](err); ok {
		return a.advice
	}
	if damage, ok := errors.AsType[*log.CorruptionError](err); ok {
		return repairAdvice(damage, filepath.Dir(damage.Path))
	}
	switch {
	case errors.Is(err, log.ErrLocked):
		return "Stop that writer or broker first. Commands that only read work beside it."
	case errors.Is(err, log.ErrNewerFormat):
		return "Use a newer release of strake."
	case errors.Is(err, log.ErrStore):
		return "Check that the store can be reached (for s3://, the AWS_* variables), and try again. If it has lost a segment for good, 'strake trim' past it."
	case errors.Is(err, log.ErrTruncated):
		return "Records that were already printed have left the log. Read again from that offset."
	case errors.Is(err, syscall.ENOSPC):
		return "Make room on the disk and try again. What was stored is intact."
	case errors.Is(err, log.ErrFailed):
		return "Check the disk and try again: the next command that writes recovers the log."
	case errors.Is(err, fs.ErrPermission):
		return "Run it as the user who owns the directory."
	}
	return ""
}

func repairAdvice(damage *log.CorruptionError, dir string) string {
	if isLostCursor(damage) {
		return fmt.Sprintf("Run 'strake repair %s' to give that cursor up, which loses no record. "+
			"It then begins again at the log start, unless 'strake cursor move' places it.", dir)
	}
	if refusal, isRafts := errors.AsType[advised](checkRepairable(dir)); isRafts {
		return refusal.advice
	}
	if !filepath.IsAbs(damage.Path) {
		return "No repair reaches the store. Put that object back from a backup, or give up its segment and those before it with 'strake trim'."
	}
	return fmt.Sprintf("Run 'strake repair %s' to set the damage aside and keep the rest; --dry-run shows what would be lost.", dir)
}
