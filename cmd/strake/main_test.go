package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// TestMain puts a real strake on the PATH of every test.
func TestMain(m *testing.M) {
	// The race detector would otherwise keep each process for a second.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	testscript.Main(m, map[string]func(){"strake": main})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"decide":      scriptDecide,
			"exits":       scriptExits,
			"feed":        scriptFeed,
			"flip":        scriptFlip,
			"fingerprint": scriptFingerprint,
			"hang":        scriptHang,
			"litter":      scriptLitter,
			"volume":      scriptVolume,
		},
	})
}

// exits CODE COMMAND... runs a command that must end with that status.
func scriptExits(ts *testscript.TestScript, _ bool, args []string) {
	err, code := ts.Exec(args[1], args[2:]...), 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	if ts.Check(err); strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit status %d, want %s", code, args[0])
	}
}

// feed TEXT [COUNT] prints text with Go's escapes, count times, for "stdin stdout".
func scriptFeed(ts *testscript.TestScript, _ bool, args []string) {
	text, err := strconv.Unquote(`"` + strings.ReplaceAll(args[0], `"`, `\"`) + `"`)
	ts.Check(err)
	if len(args) > 1 {
		text = strings.Repeat(text, scriptNumber(ts, args[1]))
	}
	fmt.Fprint(ts.Stdout(), text)
}

// flip FILE POSITION inverts one bit. The name may be a pattern that one file matches.
func scriptFlip(ts *testscript.TestScript, _ bool, args []string) {
	paths, err := filepath.Glob(ts.MkAbs(args[0]))
	if ts.Check(err); len(paths) != 1 {
		ts.Fatalf("%s matches %q", args[0], paths)
	}
	data := []byte(ts.ReadFile(paths[0]))
	data[scriptNumber(ts, args[1])] ^= 1
	ts.Check(os.WriteFile(paths[0], data, 0o644))
}

// fingerprint PATH prints the name, time and hash of every file at or below it.
func scriptFingerprint(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(filepath.WalkDir(ts.MkAbs(args[0]), func(path string, entry fs.DirEntry, err error) error {
		ts.Check(err)
		info, err := entry.Info()
		if err == nil && entry.Type().IsRegular() {
			fmt.Fprintln(ts.Stdout(), path, info.ModTime().UnixNano(), xxhash.Sum64String(ts.ReadFile(path)))
		}
		return err
	}))
}

// hang DIR ID appends a record in a broker's transaction, and leaves that open.
func scriptHang(ts *testscript.TestScript, _ bool, args []string) {
	producer := &record.Producer{ID: int64(scriptNumber(ts, args[1])), Epoch: 3}
	batch, err := record.AppendBatch(nil, record.Encoding{Producer: producer, Transactional: true}, record.Record{Value: []byte("hanging")})
	ts.Check(err)
	l, err := log.Open(ts.MkAbs(args[0]), log.Options{})
	ts.Check(err)
	_, err = l.AppendBatch(batch)
	ts.Check(errors.Join(err, l.Close()))
}

// litter DIR leaves there what operating systems, editors, archivers and people do.
func scriptLitter(ts *testscript.TestScript, _ bool, args []string) {
	const segment = "00000000000000000000"
	dir := ts.MkAbs(args[0])
	for _, name := range []string{
		".DS_Store", "Thumbs.db", "desktop.ini", "notes.log", "search.index", "old.checkpoint", "report-2024", "._orders-0",
		"._" + segment + ".log", "._" + segment + ".index", "._bootstrap.checkpoint", "._leader-epoch-checkpoint",
		segment + ".log.bak", segment + ".log~", segment + ".log.gz", segment + " (1).log", segment + ".orig.log",
		"." + segment + ".log.swp", ".nfs0000000000000001", "pax_global_header",
		".snapshot/hourly.0/" + segment + ".log", "__MACOSX/._" + segment + ".log", ".Trash-0/files/a", "._mail-0/._strake-state",
		"backup-2024/notes.txt", "before-3/strake-lock", "old.log/a",
	} {
		path := filepath.Join(dir, name)
		ts.Check(os.MkdirAll(filepath.Dir(path), 0o755))
		ts.Check(os.WriteFile(path, []byte("not a log's"), 0o644))
	}
	for _, name := range []string{"lost+found", "scratch-1"} {
		ts.Check(os.Mkdir(filepath.Join(dir, name), 0o700))
	}
	for link, target := range map[string]string{
		"latest.log": "gone", ".#" + segment + ".log": "editor@host.1", "stale-0": "gone", "loop-0": "loop-0", "memo-0": "notes.log",
	} {
		ts.Check(os.Symlink(target, filepath.Join(dir, link)))
	}
}

func scriptNumber(ts *testscript.TestScript, text string) int {
	n, err := strconv.Atoi(text)
	ts.Check(err)
	return n
}

func TestEveryCommandHasExamples(t *testing.T) {
	var check func(cmds []*cobra.Command)
	check = func(cmds []*cobra.Command) {
		for _, cmd := range cmds {
			assert.Contains(t, cmd.Example, "strake "+cmd.CommandPath())
			check(cmd.Commands())
		}
	}
	check(subcommands())
}
