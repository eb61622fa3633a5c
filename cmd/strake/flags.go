package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/strake/strake/cmd/strake/internal/recordio"
	"github.com/strake/strake/log"
)

// parsedFlag is a flag whose text a function turns into a value.
type parsedFlag[T any] struct {
	target *T
	parse  func(string) (T, error)
	text   string
}

func (f *parsedFlag[T]) String() string { return f.text }
func (f *parsedFlag[T]) Type() string   { return "value" }

func (f *parsedFlag[T]) Set(text string) (err error) {
	f.text = text
	*f.target, err = f.parse(text)
	return err
}

// addFlag adds a flag that parse reads into target, starting with initial unless
// that is empty. The shell completes it with the suggestions.
func addFlag[T any](cmd *cobra.Command, target *T, parse func(string) (T, error), name, initial, usage string, suggestions ...string) {
	flag := &parsedFlag[T]{target: target, parse: parse}
	if initial != "" {
		must(flag.Set(initial))
	}
	cmd.Flags().Var(flag, name, usage)
	must(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(suggestions, cobra.ShellCompDirectiveNoFileComp)))
}

// must is for mistakes in the definition of a command, which any run reveals.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func addIsolationFlag(cmd *cobra.Command, target *log.Isolation) {
	parse := oneOf(map[string]log.Isolation{
		"uncommitted": log.ReadUncommitted, "read-uncommitted": log.ReadUncommitted,
		"committed": log.ReadCommitted, "read-committed": log.ReadCommitted,
	}, "uncommitted or committed")
	addFlag(cmd, target, parse, "isolation", "uncommitted",
		"the isolation `LEVEL`: uncommitted, or committed to leave out aborted and open transactions", "uncommitted", "committed")
}

func addFormatFlags(cmd *cobra.Command, target *recordio.Format) {
	addFlag(cmd, &target.JSON, oneOf(map[string]bool{"lines": false, "json": true}, "lines or json"), "format", "lines",
		"the `FORMAT` of a line: lines for a value, json for a whole record", "lines", "json")
	addFlag(cmd, &target.KeySeparator, parseSeparator, "key-separator", "", "the `TEXT` between the key and the value of a line; \\t is a tab")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if target.JSON && target.KeySeparator != "" {
			return errors.New("--key-separator is for --format lines; in JSON the key is a field")
		}
		return nil
	}
}

func addToLogEndFlag(cmd *cobra.Command, target *bool) {
	cmd.Flags().BoolVar(target, "to-log-end", false, "include the records above the high watermark")
}

func addJSONFlag(cmd *cobra.Command, target *bool) {
	cmd.Flags().BoolVar(target, "json", false, "print one JSON object a line")
}

func addDryRunFlag(cmd *cobra.Command, target *bool) {
	cmd.Flags().BoolVar(target, "dry-run", false, "say what would be done, and change nothing")
}

// looksLikeSeconds reports whether a time in milliseconds lies early in 1970, and
// would lie in this age if it were in seconds.
func looksLikeSeconds(ms int64) bool { return 1e9 <= ms && ms < 1e10 }

func noteSeconds(cmd *cobra.Command, ms int64) {
	if looksLikeSeconds(ms) {
		notef(cmd, "%d is %s; times are milliseconds, not seconds", ms, formatTime(time.UnixMilli(ms)))
	}
}

// oneDir makes cmd take a single directory.
func oneDir(cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf("want one directory, got %q", args)
		}
		return nil
	}
	cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	return cmd
}

// dirAnd makes cmd take a directory, and then one more argument.
func dirAnd(what string, cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 2 || args[0] == "" {
			return fmt.Errorf("want a directory and %s, got %q", what, args)
		}
		return nil
	}
	cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveFilterDirs
	}
	return cmd
}

// manyDirs makes cmd take one directory or more.
func manyDirs(cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("want a partition directory, several, or a broker's data directory")
		}
		return nil
	}
	cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	return cmd
}
