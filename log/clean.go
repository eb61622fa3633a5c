package log

import (
	"context"

	"github.com/strake/strake/log/internal/clean"
)

// Cleaned says what a pass of [Log.Clean] did.
type Cleaned struct {
	// Deleted is what retention removed, and Evicted what left the local disk
	// because the store has it.
	Deleted, Evicted Deleted
	Compacted        Compacted
	Tiered           Tiered
}

// Clean runs one pass of retention, compaction and tiering, as far as the options
// ask for each, beside readers and writers. Only sealed segments are compacted or
// copied, so [Log.Roll] first to include the latest records. After an error, or
// when ctx is done, it returns what it had achieved.
func (l *Log) Clean(ctx context.Context) (Cleaned, error) { return l.clean(ctx, clean.Mode{}) }

// PlanClean returns what [Log.Clean] would do, and changes nothing, so the log
// may be read-only. If the keys do not fit [Compaction.KeyMapBytes], it counts
// what the first pass would drop.
func (l *Log) PlanClean(ctx context.Context) (Cleaned, error) {
	return l.clean(ctx, clean.Mode{Dry: true})
}

// TakeOver makes this log the owner of its folder in the store, in the place of any
// other, which gets [ErrNotOwner] from then on. It deletes the copies that this log
// does not list, and returns how many they are: records that have left the other's
// disk are lost with them. If the folder lacks records that this log no longer has
// either, it changes nothing and says how far to trim first.
//
// On a read-only log it changes nothing, and returns what it would delete.
func (l *Log) TakeOver(ctx context.Context) (Deleted, error) {
	done, err := l.clean(ctx, clean.Mode{TakeOver: true, Dry: l.dir.ReadOnly})
	return done.Deleted, err
}

func (l *Log) clean(ctx context.Context, mode clean.Mode) (Cleaned, error) {
	if l.dir.ReadOnly && !mode.Dry {
		return Cleaned{}, ErrReadOnly
	}
	if err := l.refresh(ctx); err != nil {
		return Cleaned{}, err
	}
	done, err := l.cleaner.Run(ctx, mode)
	return Cleaned{Deleted(done.Deleted), Deleted(done.Evicted), Compacted(done.Compacted), Tiered(done.Tiered)}, err
}

// DeleteBefore raises the log start to offset, which may be [Latest] and may not
// lie above the high watermark. It is durable on return, and frees the segments
// that lie wholly below, whatever the retention.
func (l *Log) DeleteBefore(offset int64) error { return exported(l.appender.DeleteBefore(offset)) }
