package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// maxLogDepth is how many elements the name of a log in a volume may have.
const maxLogDepth = 3

func isVolumeDir(dir string) bool {
	return has(dir, layout.VolumeFile) || has(dir, layout.JournalFiles[0]) || has(dir, layout.JournalFiles[1])
}

func isJournalFile(name string) bool { return slices.Contains(layout.JournalFiles[:], name) }

// isSetAsideFile reports whether a name is that of the entries which a volume keeps for
// one log.
func isSetAsideFile(name string) bool {
	return layout.IsVolumeFile(name) && len(name) == len(layout.SetAsideFile(0)) && strings.Count(name, ".") == 1
}

// isRunning reports whether a writer has the volume in dir. It takes no lock.
func isRunning(dir string) bool {
	return slices.ContainsFunc([]string{layout.VolumeFile, layout.JournalFiles[0]}, func(name string) bool {
		file, err := vfs.At(dir).Open(name, vfs.Read)
		if err != nil {
			return false
		}
		defer file.Close()
		locked, _ := file.Locked() // whoever goes on to read or lock it meets the error
		return locked
	})
}

// logsBelow returns the names of the logs in dir, as deep as a volume's may lie.
func logsBelow(dir string) (names []string) {
	root, _ := resolve(dir)
	var visit func(name string, depth int)
	visit = func(name string, depth int) {
		entries, _ := os.ReadDir(filepath.Join(dir, name))
		if depth > 0 && slices.ContainsFunc(entries, showsLog) {
			names = append(names, name)
			return
		}
		for _, entry := range entries {
			child := filepath.Join(name, entry.Name())
			if depth < maxLogDepth && (entry.IsDir() || leadsOutOf(root, filepath.Join(dir, child), entry)) {
				visit(child, depth+1)
			}
		}
	}
	visit("", 0)
	return names
}

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// leadsOutOf reports whether an entry is a link to something that is neither below root
// nor above it. Any other link is a second name for logs that are found anyway.
func leadsOutOf(root, path string, entry fs.DirEntry) bool {
	if entry.Type()&fs.ModeSymlink == 0 {
		return false
	}
	target, err := resolve(path)
	return err == nil && !isWithin(target, root) && !isWithin(root, target)
}

func isWithin(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// A volumeSurvey is what a directory's journal holds, and which logs depend on it.
type volumeSurvey struct {
	dir string
	// running says that a writer has the volume, so its journal has not been read.
	running bool
	// closed says that the volume has nothing to recover.
	closed          bool
	frames, entries int
	// members are the logs that need this journal, and lost those whose own is gone.
	members, lost []string
	// damage is the journal's, and unreadable the logs that do not open because of it.
	damage     []*log.CorruptionError
	unreadable map[string]bool
	warnings   []error
}

// surveyVolume reads the journal once, and each log's state. It returns nil unless dir is
// a volume, or holds logs that show that it was one.
func surveyVolume(dir string) (*volumeSurvey, error) {
	if isLogDir(dir) {
		return nil, nil
	}
	s := &volumeSurvey{dir: dir, running: isRunning(dir), unreadable: make(map[string]bool)}
	s.findMembers()
	if !isVolumeDir(dir) && len(s.lost) == 0 {
		return nil, nil
	}
	if err := s.readJournal(); err != nil {
		return nil, err
	}
	if err := s.readSetAside(); err != nil {
		return nil, err
	}
	if len(s.lost) > 0 {
		s.noteLoss()
	}
	return s, nil
}

func (s *volumeSurvey) findMembers() {
	for _, name := range logsBelow(s.dir) {
		path := filepath.Join(s.dir, name)
		switch m, ok := asMember(path); {
		case !ok:
		case m.hasLostJournal():
			s.lost = append(s.lost, path)
		case isSameFile(m.volumeDir, s.dir):
			s.members = append(s.members, path)
		}
	}
}

func (s *volumeSurvey) readJournal() error {
	if s.running {
		return nil
	}
	journal, err := readJournal(s.dir)
	if err != nil {
		return err
	}
	if s.running = isRunning(s.dir); s.running { // it has started meanwhile
		return nil
	}
	s.closed, s.frames = journal.Closed, len(journal.Frames)
	for _, frame := range journal.Frames {
		for range frame.Entries() {
			s.entries++
		}
	}
	for _, damage := range journal.Damage {
		s.addDamage(damage, s.members)
	}
	return nil
}

// readJournal gives its damage absolute paths, as package log does.
func readJournal(dir string) (*journalfile.Journal, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	journal, err := journalfile.Read(vfs.At(dir))
	return journal, asNewerFormat(err)
}

func asNewerFormat(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("%w: %w", log.ErrNewerFormat, err)
	}
	return err
}

// readSetAside works beside a writer, which only ever replaces or removes these files.
// Damage to one is that of its own log alone, and is found when that is read.
func (s *volumeSurvey) readSetAside() error {
	dir := vfs.At(s.dir)
	names, err := dir.List()
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !isSetAsideFile(name) })
	for _, name := range slices.Sorted(slices.Values(names)) {
		entries, err := journalfile.ReadSetAside(dir, name)
		if err == nil {
			err = fmt.Errorf("%s keeps %s for a log that was missing, or could not take them", dir.Join(name), countOf(len(entries), "entry"))
		}
		s.warnings = append(s.warnings, asNewerFormat(err))
	}
	return nil
}

func (s *volumeSurvey) noteLoss() {
	path, _ := filepath.Abs(s.dir) // reading the directory has needed it
	reason := fmt.Sprintf("the directory has lost the journal that may have the last records of %s, such as %s", countOf(len(s.lost), "log"), s.lost[0])
	s.addDamage(&log.CorruptionError{Path: path, Offset: -1, EndOffset: -1, Reason: reason}, s.lost)
}

func (s *volumeSurvey) addDamage(damage *log.CorruptionError, logs []string) {
	s.damage = append(s.damage, damage)
	for _, path := range logs {
		s.unreadable[path] = true
	}
}

// contents returns such as "3 entries in 2 frames".
func (s *volumeSurvey) contents() string {
	return countOf(s.entries, "entry") + " in " + countOf(s.frames, "frame")
}
