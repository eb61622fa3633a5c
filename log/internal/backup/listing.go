package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/staging"
)

func isSegment(name string) bool {
	_, suffix, _ := layout.Parse(name)
	return strings.EqualFold(strings.TrimSuffix(suffix, layout.Swap), layout.Log)
}

func holdsLog(names []string) bool {
	return slices.Contains(names, layout.StateFile) || slices.ContainsFunc(names, isSegment)
}

// IsLog tells a log from a directory of logs, into which someone may have copied a segment.
func IsLog(dir vfs.Dir) (bool, error) {
	dir, err := staging.AsSwitched(dir)
	if err != nil {
		return false, err
	}
	names, err := dir.List()
	showsMany := func(name string) bool {
		return name == layout.BrokerMetaFile || name == layout.InternalDir || name == layout.VolumeFile
	}
	return slices.Contains(names, layout.StateFile) || holdsLog(names) && !slices.ContainsFunc(names, showsMany), err
}

// rootFiles are what Kafka and Strake keep beside the logs of a directory, but for a volume's.
var rootFiles = []string{
	layout.BrokerMetaFile, layout.BrokerLockFile, layout.RecoveryPointsFile, layout.LogStartsFile, layout.HighWatermarksFile, layout.LockFile,
	"cleaner-offset-checkpoint", "bootstrap.checkpoint", ".kafka_cleanshutdown",
}

// isWritersFile reports whether a name in a directory of logs is one that using them makes.
func isWritersFile(name string) bool {
	switch dir, base := filepath.Split(name); dir {
	case "":
		return layout.IsVolumeFile(base) || slices.Contains(rootFiles, strings.TrimSuffix(base, layout.Temp))
	case layout.InternalDir + string(filepath.Separator):
		return strings.HasSuffix(base, layout.Temp) || strings.HasSuffix(base, layout.Deleted)
	}
	return false
}

// A listing is the logs of a source.
type listing struct {
	*directory
	// names is sorted, and sizes has about that of each log.
	names []string
	sizes map[string]int64
	// others are the names that are neither logs nor their writers'.
	others []string
	// links are the logs that one leads to, and seen has the real paths of those found.
	links []string
	seen  map[string]bool
}

func (d *directory) list() (*listing, error) {
	l := &listing{directory: d, sizes: make(map[string]int64), seen: make(map[string]bool)}
	if err := l.below(".", 0, false); err != nil {
		return nil, err
	}
	for _, name := range l.links { // last, so that a log goes by its own name
		l.addLink(name)
	}
	// A backup that is ready may have logs whose directories it has yet to make.
	due, err := staging.AreaOf(d.source).Due()
	for _, name := range due {
		l.add(name)
	}
	slices.Sort(l.names)
	return l, err
}

func (l *listing) add(name string) {
	if path := vfs.At(l.source.Join(name)).Real().Path; !l.seen[path] {
		l.seen[path] = true
		l.names = append(l.names, name)
	}
}

// addLink lists a second name of a log too if a broker may know the log by it, since a
// partition that is not sampled passes for one made after the cut.
func (l *listing) addLink(name string) {
	_, _, isPartition := layout.Partition(name)
	switch {
	case !l.seen[vfs.At(l.source.Join(name)).Real().Path]:
		l.add(name)
	case isPartition && filepath.Base(name) == name && slices.Contains(l.names, catalogLog):
		l.names = append(l.names, name)
	default:
		l.others = append(l.others, name)
	}
}

func (l *listing) below(name string, depth int, byLink bool) error {
	dir := vfs.At(l.source.Join(name))
	if _, isLink := dir.Target(); isLink && depth > 0 {
		byLink = true
		if isWithin(l.source.Real(), dir.Real()) {
			return nil
		}
	}
	if byLink && isWithin(dir.Real(), l.Destination.Real()) { // the link may lead above the destination
		return nil
	}
	children, err := dir.List()
	switch {
	case depth > 0 && (vfs.IsNoDir(err) || errors.Is(err, fs.ErrNotExist) && byLink):
		l.others = append(l.others, name)
		return nil
	case depth > 0 && errors.Is(err, fs.ErrNotExist): // it has been removed meanwhile
		return nil
	case err != nil:
		return err
	}
	slices.Sort(children)
	isLog := depth > 0 && holdsLog(children)
	if isLog && byLink {
		l.links = append(l.links, name)
	} else if isLog {
		l.add(name)
	}
	for _, child := range children {
		path := filepath.Join(name, child)
		switch {
		case isLog && isSegment(child):
			info, _ := dir.Stat(child) // it is only for showing progress
			l.sizes[name] += info.Size
		case depth > 0 && layout.IsLogFile(child), isWritersFile(path), child == layout.BackupStageDir, child == lostAndFound:
		case l.isKafkas && depth == 0 && isRetiredReplica(child):
		case depth == journal.MaxDepth, isHiddenAndNoLog(dir, child):
			l.others = append(l.others, path)
		default:
			if err := l.below(path, depth+1, byLink); err != nil {
				return err
			}
		}
	}
	return nil
}

// isHiddenAndNoLog is true of the place in which a file server keeps its snapshots. A topic's
// name may begin with a dot too.
func isHiddenAndNoLog(dir vfs.Dir, name string) bool {
	if !strings.HasPrefix(name, ".") {
		return false
	}
	children, err := vfs.At(dir.Join(name)).List()
	return !holdsLog(children) && !vfs.IsShortage(err)
}

// isRetiredReplica reports whether Kafka has named a directory that it does not serve.
func isRetiredReplica(name string) bool {
	return strings.HasSuffix(name, "-delete") || strings.HasSuffix(name, "-future") || strings.HasSuffix(name, "-stray")
}

// A survey is what the destination of a directory holds.
type survey struct {
	root vfs.Dir
	// copies has the source of each, by name.
	copies map[string]staging.Origin
	bytes  int64
	// alone has those that were copied by themselves.
	alone []string
	// used is a file that is in order only beside copies, since opening them makes it.
	used string
}

// surveyCopies refuses a destination that holds anything but backups of logs.
func surveyCopies(root vfs.Dir) (*survey, error) {
	s := &survey{root: root, copies: make(map[string]staging.Origin)}
	if err := s.below(".", 0); err != nil {
		return nil, err
	}
	if s.used != "" && len(s.copies) == 0 {
		return nil, errStray(root, s.used)
	}
	return s, nil
}

func (s *survey) below(name string, depth int) error {
	dir := vfs.At(s.root.Join(name))
	// Pruning would empty the copy that it leads to, and no rename reaches another disk.
	if _, isLink := dir.Target(); isLink && depth > 0 {
		return staging.Refuse(s.root, fmt.Sprintf("%q in it is a link, and a backup has none", name))
	}
	children, err := staging.ListSorted(dir)
	if depth > 0 && vfs.IsNoDir(err) || depth > journal.MaxDepth {
		return errStray(s.root, name)
	} else if err != nil {
		return err
	}
	if slices.ContainsFunc(children, staging.ShowsLog) {
		if err := s.addCopy(dir, name); err != nil {
			return err
		}
	}
	for _, child := range children {
		switch path := filepath.Join(name, child); {
		case path == layout.VolumeFile, path == layout.BackupStageDir, child == lostAndFound:
		case isWritersFile(path):
			s.used = path
		case !layout.IsLogFile(child):
			if err := s.below(path, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *survey) addCopy(dir vfs.Dir, name string) error {
	if name == "." {
		return errOneLog(dir)
	}
	r, err := staging.ReadRecord(dir)
	if err != nil {
		return err
	}
	if r == nil {
		return staging.RefuseNoBackup(dir)
	}
	s.copies[name] = r.Source
	s.bytes += r.Bytes
	if r.Alone {
		s.alone = append(s.alone, name)
	}
	return nil
}

func errOneLog(dir vfs.Dir) error {
	return staging.Refuse(dir, "it holds one log, and the source is a directory of logs")
}

// describeOthers names some of what a backup leaves out.
func describeOthers(source vfs.Dir, names []string) error {
	const most = 5
	shown := fmt.Sprintf("%q", names[:min(len(names), most)])
	shown = shown[1 : len(shown)-1]
	if len(names) > most {
		shown += fmt.Sprintf(" and %d more", len(names)-most)
	}
	return fmt.Errorf("not copied, since they are no part of a log in %s: %s", source.Path, shown)
}
