package crashtest

import (
	"flag"
	"slices"
	"time"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

var (
	long      = flag.Bool("long", false, "take every case, instead of a seeded share")
	moreSeeds = flag.Int("more-seeds", 0, "further histories of each kind, in the tests of cursors and keys")
)

// dawn is the time at which a simulated disk is made.
var dawn = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)

const (
	logDir      = "orders-0"
	stateFile   = logDir + "/strake-state"
	cursorsFile = logDir + "/strake-cursors"
	ownerFile   = logDir + "/strake-owner.deleted"
)

// A profile is a way to use a log: its options, and the actions to draw from.
type profile struct {
	name    string
	options log.Options
	actions []action
}

var (
	writing = []action{
		appendPlain, appendPlain, appendIdempotent, appendIdempotent, appendTransactional, endTransaction, appendLocal, endLocal,
		appendTogether, syncLog, roll, sealInBackground, becomeLeader, reopen,
	}
	cutting     = []action{truncate, truncate, deleteBefore}
	replicating = []action{appendReplica, appendReplica, appendReplica, raiseHighWatermark, raiseHighWatermark}
	cleaning    = []action{appendPlain, appendIdempotent, endTransaction, roll, clean, clean, clean}

	compaction = log.Compaction{Enabled: true, KeyMapBytes: 1 << 10}
	tier       = log.Tier{URL: "file:///store", Local: log.Retention{Bytes: 600}, Backoff: time.Nanosecond}
)

var profiles = []profile{
	{"synced", log.Options{}, slices.Concat(writing, cutting, []action{reset, switchMode})},
	{"unsynced", log.Options{Sync: log.SyncNever}, slices.Concat(writing, cutting, []action{appendPlain, appendLocal, appendOnTimer, reset})},
	{"replica", log.Options{Mode: log.Replicated}, slices.Concat(writing, cutting, replicating, []action{reset})},
	{"unsynced-replica", log.Options{Mode: log.Replicated, Sync: log.SyncNever}, slices.Concat(writing, cutting, replicating, []action{reset, switchMode})},
	{"retained", log.Options{Sync: log.SyncNever, Retention: log.Retention{Bytes: 1500}}, slices.Concat(writing, cutting, cleaning)},
	{"compacted", log.Options{Sync: log.SyncNever, Compaction: compaction}, slices.Concat(writing, cutting, cleaning)},
	{"compacted-replica", log.Options{Mode: log.Replicated, Sync: log.SyncNever, Compaction: compaction}, slices.Concat(writing, cutting, replicating, cleaning)},
	{"tiered", log.Options{Sync: log.SyncNever, Tier: tier, Retention: log.Retention{Bytes: 4000}}, slices.Concat(writing, cutting, cleaning, []action{reset})},
}

// reading returns the options of a reader beside the log.
func (p *profile) reading() log.Options {
	return log.Options{ReadOnly: true, KeyIndex: p.options.KeyIndex}
}

// on completes options for a log on a simulated disk. Segments span a few
// sectors, and the store is a directory of the same disk.
func on(disk *simfs.FS, o log.Options) log.Options {
	if o.SegmentBytes == 0 {
		o.SegmentBytes = 2000
	}
	o.IndexInterval = 200
	o.Clock = func() time.Time { return dawn }
	o.Tier.Open = func(string) (log.Store, error) { return log.OpenDirStore("file://" + disk.Path("store")) }
	return o
}

func open(disk *simfs.FS, o log.Options) (*log.Log, error) {
	return log.Open(disk.Path(logDir), on(disk, o))
}
