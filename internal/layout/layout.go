// Package layout names the files of a partition directory, and of the Kafka
// data directory around it.
package layout

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The kinds of file that are named after an offset.
const (
	Log       = ".log"
	Index     = ".index"
	TimeIndex = ".timeindex"
	TxnIndex  = ".txnindex"
	Snapshot  = ".snapshot"
	Window    = ".window"  // Strake's: the recent batches that a snapshot has no room for
	Start     = ".start"   // Strake's: empty, and stands for a log start that there was no room to store
	Summary   = ".summary" // Strake's, in an object store
	Epochs    = ".epochs"  // Strake's, in an object store
	Keys      = ".keys"    // Strake's: a part of the key index
	Kafka07   = ".kafka"
	Torn      = ".torn"    // bytes that recovery cut off
	Damaged   = ".damaged" // bytes that a repair took out
)

// Suffixes that follow a kind while a file is being replaced or removed.
const (
	Cleaned = ".cleaned"
	Swap    = ".swap"
	Deleted = ".deleted"
	Temp    = ".tmp" // not yet complete; Kafka ignores it
)

// Files with fixed names in a partition directory.
const (
	EpochsFile  = "leader-epoch-checkpoint"
	TopicIDFile = "partition.metadata"

	StateFile     = "strake-state"
	LockFile      = "strake-lock"
	SummariesFile = "strake-summaries"
	RemoteFile    = "strake-remote"
	CursorsFile   = "strake-cursors"
	// OwnerFile is empty. Kafka removes it on loading the directory, because of
	// its suffix, and so voids Strake's other files.
	OwnerFile = "strake-owner" + Deleted
)

// Files in a Kafka data directory.
const (
	BrokerMetaFile     = "meta.properties"
	BrokerLockFile     = ".lock"
	RecoveryPointsFile = "recovery-point-offset-checkpoint"
	LogStartsFile      = "log-start-offset-checkpoint"
	HighWatermarksFile = "replication-offset-checkpoint"
)

// BackupFile says that a log's directory is a backup, and of what.
const BackupFile = "strake-backup"

// BackupStageDir lies at the top of a backup while that is being brought up to date.
const BackupStageDir = ".strake-backup"

// VolumeFile is the lock of a volume's directory, and records the journal's last sync.
const VolumeFile = "strake-volume"

// JournalFiles are the two files of a volume's journal. No partition can have their names.
var JournalFiles = [...]string{"strake-journal.a", "strake-journal.b"}

// SetAsideFile returns the name of the file that has the entries of a log's incarnation,
// once the journal has gone on without it.
func SetAsideFile(incarnation int64) string { return fmt.Sprintf("strake-journal.%016x", incarnation) }

// ParseSetAsideFile is the inverse of SetAsideFile.
func ParseSetAsideFile(name string) (incarnation int64, ok bool) {
	incarnation, err := strconv.ParseInt(strings.TrimPrefix(name, "strake-journal."), 16, 64)
	return incarnation, err == nil && name == SetAsideFile(incarnation)
}

var volumeFile = regexp.MustCompile(`^strake-(volume|journal\.([ab]|[0-9a-f]{16})(\.\d+\.damaged)?(\.tmp)?)$`)

// IsVolumeFile reports whether a name in a volume's directory is one of its own files.
func IsVolumeFile(name string) bool { return volumeFile.MatchString(name) }

// InternalDir lies in a data directory, and holds the logs that Strake's broker keeps for
// itself. It is no partition, and no partition's directory can have its name.
const InternalDir = "strake-internal"

// What a cluster's node has in [InternalDir] besides logs.
const (
	// MemberFile says who the node is, and RaftDir has its part of the cluster's state.
	MemberFile = "member.json"
	RaftDir    = "raft"
	// SpareFile holds room for those two on a full disk.
	SpareFile = "spare"
	// DamagedDir has the replicas that were set aside to be copied again.
	DamagedDir = "damaged"
)

const offsetDigits = 20

// Name returns the name of a file that belongs to an offset.
func Name(offset int64, suffix string) string {
	return fmt.Sprintf("%0*d%s", offsetDigits, offset, suffix)
}

// Parse is the inverse of Name.
func Parse(name string) (offset int64, suffix string, ok bool) {
	if len(name) <= offsetDigits {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	if err != nil {
		return 0, "", false
	}
	return int64(n), name[offsetDigits:], true
}

// FixedFiles are the files of a log that are named after no offset, in the order
// in which to remove them.
var FixedFiles = []string{CursorsFile, EpochsFile, TopicIDFile, SummariesFile, RemoteFile, OwnerFile, StateFile, BackupFile, LockFile}

// numberedSuffix matches what Kafka and Strake put after an offset: a segment's
// file, bytes that were set aside, a part of the key index, or a snapshot of KRaft's, at any stage.
var numberedSuffix = regexp.MustCompile(
	`^(\.(log|index|timeindex|txnindex|snapshot|window|start|kafka)(\.cleaned|\.swap|\.deleted)*|-\d+-\d+\.(torn|damaged)|-[0-9a-f]{16}\.keys|-\d+\.checkpoint(\.part|\.deleted)?)$`)

// IsLogFile is the one rule for which names in a directory are its log's. Any
// other is someone else's, and is neither read, changed nor removed.
func IsLogFile(name string) bool {
	name = strings.TrimSuffix(name, Temp)
	if _, suffix, numbered := Parse(name); numbered {
		return numberedSuffix.MatchString(suffix)
	}
	return slices.Contains(FixedFiles, name) || IsCursorFile(name)
}

// CursorFile returns the name of the file in which a consumer in another process keeps the
// cursor whose name has a hash.
func CursorFile(hash uint64) string { return fmt.Sprintf("strake-cursor.%016x", hash) }

var cursorFile = regexp.MustCompile(`^strake-cursor\.[0-9a-f]{16}$`)

// IsCursorFile reports whether a name is one that CursorFile returns.
func IsCursorFile(name string) bool { return cursorFile.MatchString(name) }

// KeysFile returns the name of a part of the key index that reaches up to an offset.
func KeysFile(to int64, nonce uint64) string { return Name(to, fmt.Sprintf("-%016x%s", nonce, Keys)) }

// IsKeysFile reports whether a name is one that KeysFile returns.
func IsKeysFile(name string) bool { return strings.HasSuffix(name, Keys) && IsLogFile(name) }

// SideFiles returns the names of a segment's indexes. The offset index is
// first: its presence is what vouches for the others.
func SideFiles(base int64) []string {
	return []string{Name(base, Index), Name(base, TimeIndex), Name(base, TxnIndex)}
}

// SnapshotFiles returns the names that hold the producer state at an offset.
func SnapshotFiles(offset int64) []string {
	return []string{Name(offset, Snapshot), Name(offset, Window)}
}

// Partition splits the name of a directory such as "orders-3". Any other name
// is a topic with partition 0, for which ok is false.
func Partition(name string) (topic string, partition int32, ok bool) {
	if dash := strings.LastIndexByte(name, '-'); dash > 0 {
		if n, err := strconv.ParseUint(name[dash+1:], 10, 31); err == nil {
			return name[:dash], int32(n), true
		}
	}
	return name, 0, false
}
