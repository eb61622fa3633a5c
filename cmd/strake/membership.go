package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/strake/strake/log"
)

// A member is a log that its volume has not left as a plain one. Those that depend on
// one journal are equal, and so are all that have lost theirs.
type member struct {
	// volumeDir is absolute, or empty if the log has lost its journal.
	volumeDir string
}

// asMember takes a log whose state cannot be read for a plain one, since opening it says
// what is wrong.
func asMember(dir string) (_ member, ok bool) {
	volumeDir, err := log.VolumeOf(dir)
	return member{volumeDir}, volumeDir != "" || isLostJournal(err)
}

func isMember(dir string) bool {
	_, ok := asMember(dir)
	return ok
}

func (m member) hasLostJournal() bool { return m.volumeDir == "" }

// isLostJournal goes by the words, since the loss has no error of its own.
func isLostJournal(err error) bool {
	damage, ok := errors.AsType[*log.CorruptionError](err)
	return ok && strings.Contains(damage.Reason, "lost its journal")
}

// isJournalFailure reports whether an error in opening a log is its journal's, which every
// other member would meet too.
func isJournalFailure(err error) bool {
	damage, ok := errors.AsType[*log.CorruptionError](err)
	return ok && isJournalFile(filepath.Base(damage.Path)) || isLostJournal(err)
}

// caveat says why the files of the log in dir may not be all that it holds.
func (m member) caveat(dir string) string {
	switch {
	case m.hasLostJournal():
		return dir + " has lost its journal, so its files may lack its last records"
	case isRunning(m.volumeDir):
		return fmt.Sprintf("%s is in the running volume %s, so a copy of its files alone is no whole log", dir, m.volumeDir)
	}
	return fmt.Sprintf("%s may lack records that are only in its volume's journal; 'strake consume' includes them, and 'strake repair %s' writes them back",
		dir, m.volumeDir)
}

// awaitsRecovery returns the volume of a log that a crash has left in one.
func awaitsRecovery(dir string) (volumeDir string, ok bool) {
	m, _ := asMember(dir)
	return m.volumeDir, m.volumeDir != "" && !isRunning(m.volumeDir)
}
