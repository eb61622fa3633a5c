package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

func newCursorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cursor",
		Short: "List, move and delete cursors",
		Long: `List, move and delete cursors: the named positions from which 'strake consume --cursor'
and programs that embed the log go on. All three work beside a writer.`,
		Example: `  strake cursor list orders-0
  strake cursor move orders-0 billing --to earliest
  strake cursor delete orders-0 billing`,
	}
	cmd.AddCommand(newCursorListCommand(), newCursorMoveCommand(), newCursorDeleteCommand())
	return cmd
}

func newCursorListCommand() *cobra.Command {
	var asJSON, toLogEnd bool
	cmd := oneDir(&cobra.Command{
		Use:     "list DIR",
		Short:   "List the cursors, with their positions and lags",
		Long:    "List each cursor of the log in DIR with the offset that it reads next, and how many records it has yet to read.",
		Example: "  strake cursor list orders-0",
		RunE: func(cmd *cobra.Command, args []string) error {
			return withLog(cmd, args[0], readOptions(toLogEnd), func(l *log.Log) error { return listCursors(cmd, l, asJSON) })
		},
	})
	addJSONFlag(cmd, &asJSON)
	addToLogEndFlag(cmd, &toLogEnd)
	return cmd
}

func listCursors(cmd *cobra.Command, l *log.Log, asJSON bool) error {
	start := l.Offsets().LogStart // first, since a cursor that retention moves gets there before it
	cursors, err := l.Cursors(cmd.Context())
	switch {
	case err != nil:
		return err
	case len(cursors) == 0:
		notef(cmd, "the log has no cursor")
		return nil
	}
	text := new(bytes.Buffer)
	if asJSON {
		for _, c := range cursorsJSON(cursors, start) {
			_ = json.NewEncoder(text).Encode(c) // it cannot fail
		}
	} else {
		table := newTable(text)
		printCursors(table, cursors, start)
		_ = table.Flush()
	}
	_, err = text.WriteTo(cmd.OutOrStdout())
	return err
}

func printCursors(table io.Writer, cursors []log.CursorInfo, logStart int64) {
	fmt.Fprintln(table, "CURSOR\tPOSITION\tLAG")
	for _, c := range cursors {
		fmt.Fprintf(table, "%s\t%d\t%d", c.Name, c.Position, c.Lag)
		if c.Position < logStart {
			fmt.Fprintf(table, " (trimmed before it read %s)", offsetRange(c.Position, logStart))
		}
		fmt.Fprintln(table)
	}
}

type cursorJSON struct {
	Name     string `json:"name"`
	Position int64  `json:"position"`
	Lag      int64  `json:"lag"`
	Trimmed  bool   `json:"trimmed"`
}

func cursorsJSON(cursors []log.CursorInfo, logStart int64) []cursorJSON {
	return convertEach(cursors, func(c log.CursorInfo) cursorJSON {
		return cursorJSON{c.Name, c.Position, c.Lag, c.Position < logStart}
	})
}

func newCursorMoveCommand() *cobra.Command {
	var (
		to       int64
		toLogEnd bool
	)
	cmd := dirAnd("a cursor's name", &cobra.Command{
		Use:   "move DIR NAME --to OFFSET",
		Short: "Set the offset that a cursor reads next",
		Long: `Set the offset that a cursor reads next, in either direction, and create the cursor if
there is none. The position 'latest' is the last stable offset, so that no record of an open
transaction is passed over.`,
		Example: `  strake cursor move orders-0 billing --to 1200
  strake cursor move orders-0 alerts --to latest`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return withCursorsLog(cmd, args, toLogEnd, func(l *log.Log, name string, exists bool) error {
				return moveCursor(cmd, l, name, exists, to)
			})
		},
	})
	addFlag(cmd, &to, parseStart, "to", "", "the `OFFSET` to read next, or earliest or latest", "earliest", "latest")
	must(cmd.MarkFlagRequired("to"))
	addToLogEndFlag(cmd, &toLogEnd)
	return cmd
}

func moveCursor(cmd *cobra.Command, l *log.Log, name string, exists bool, to int64) error {
	// This comes first, so that a move which fails creates nothing.
	if o := l.Offsets(); to >= 0 && (to < o.LogStart || to > o.HighWatermark) {
		return fmt.Errorf("offset %d lies outside the log; choose --to from %d to %d, or earliest or latest", to, o.LogStart, o.HighWatermark)
	}
	return withCursor(l, name, func(cursor seam.Cursor) error {
		was := cursor.Position()
		if err := cursor.MoveTo(to); err != nil {
			return err
		}
		if exists {
			notef(cmd, "moved cursor %q from offset %d to %d", name, was, cursor.Position())
		} else {
			notef(cmd, "created cursor %q at offset %d", name, cursor.Position())
		}
		return nil
	})
}

func newCursorDeleteCommand() *cobra.Command {
	return dirAnd("a cursor's name", &cobra.Command{
		Use:     "delete DIR NAME",
		Short:   "Delete a cursor",
		Long:    "Delete a cursor, so that retention no longer waits for it.",
		Example: "  strake cursor delete orders-0 billing",
		RunE: func(cmd *cobra.Command, args []string) error {
			return withCursorsLog(cmd, args, false, func(l *log.Log, name string, exists bool) error {
				if !exists {
					return fmt.Errorf("there is no cursor %q; 'strake cursor list %s' shows those that exist", name, args[0])
				}
				return deleteCursor(cmd, l, name)
			})
		},
	})
}

func deleteCursor(cmd *cobra.Command, l *log.Log, name string) error {
	return withCursor(l, name, func(cursor seam.Cursor) error {
		was := cursor.Position()
		if err := cursor.Delete(); err != nil {
			return err
		}
		notef(cmd, "deleted cursor %q, which was at offset %d", name, was)
		return nil
	})
}

// withCursorsLog takes a directory and a cursor's name, and opens that log read-only.
func withCursorsLog(cmd *cobra.Command, args []string, toLogEnd bool, use func(l *log.Log, name string, exists bool) error) error {
	name, err := parseCursorName(args[1])
	if err != nil {
		return usagef("invalid cursor %.300q: %v", args[1], err)
	}
	return withLog(cmd, args[0], readOptions(toLogEnd), func(l *log.Log) error {
		cursors, err := l.Cursors(cmd.Context())
		if err != nil {
			return err
		}
		return use(l, name, slices.ContainsFunc(cursors, func(c log.CursorInfo) bool { return c.Name == name }))
	})
}

// withCursor has a cursor of a read-only log to itself for the length of use. It creates
// one that does not exist.
func withCursor(l *log.Log, name string, use func(seam.Cursor) error) error {
	cursor, err := seam.CursorBeside(l, name)
	if errors.Is(err, log.ErrLocked) {
		return advised{err, "A cursor serves one consumer at a time. Stop the other one first, or use another cursor."}
	} else if err != nil {
		return err
	}
	defer cursor.Close() // it only gives up a lock
	return use(cursor)
}

// isLostCursor tells damage to a cursor from damage to records.
func isLostCursor(damage *log.CorruptionError) bool {
	name := filepath.Base(damage.Path)
	return name == layout.CursorsFile || layout.IsCursorFile(name)
}
