package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
)

// A folder's owner is the log that made its newest claim. Each claim follows one
// that its maker knows, and wins only if a listing after its Put shows no rival.
// Of two rivals at least one sees the other, so the claims that have won form a
// single line, on any store. Four rules then keep logs from harming each other,
// however long one of them stalls between two requests:
//
//   - A segment leaves the local disk only once a claim that covers its copy has won.
//   - An object is deleted only after a claim that leaves it out has won, and only
//     if it was listed before that claim was put.
//   - A copy's name has the number of its maker's last claim, so a name that has
//     been given up is never used again.
//   - A log records a claim's nonce before it puts it, and after it has recorded
//     the copies that the claim covers. So a directory that has the nonce, a copy of
//     the log's included, knows all that the folder holds.

var (
	// ErrNotOwner means that the folder is another log's.
	ErrNotOwner = errors.New("not the owner of its folder in the store")
	// ErrUnfit means that no log with these options should ever have the folder.
	ErrUnfit = errors.New("choose another Tier.Name or Tier.URL")
)

// A Claimant is a log as it stands towards its folder.
type Claimant struct {
	// Label is what its next claim would say of it, with its directory as Holder.
	Label
	// Held is what it has recorded of its claims.
	Held state.Claim
	// Inventory has the copies that it knows of, and Stored says which of them count.
	Inventory Inventory
	Stored    *state.Superblock
	// Uncopied, unless nil, is the segment that it would copy next.
	Uncopied *segment.Summary

	born time.Time // when its directory became Strake's, if that is known
}

// NewClaimant returns the claimant that lives in dir.
func NewClaimant(dir vfs.Dir, s *state.Superblock, inventory Inventory, topicID [16]byte) (*Claimant, error) {
	info, err := dir.Stat(layout.OwnerFile)
	if err != nil {
		return nil, err
	}
	c := &Claimant{Held: s.Claim, Inventory: inventory, Stored: s}
	c.Label = Label{ID: s.ID, LogStart: s.LogStart, End: s.TieredEnd, Replicated: s.Mode == state.Replicated}
	if topicID != [16]byte{} {
		c.TopicID = topicID[:]
	}
	// This differs in any copy of the directory, and survives a rename and a restart.
	// Where it does change, the log merely takes the folder over from itself.
	c.born, err = dir.FS.Birth(dir.Join(layout.OwnerFile))
	c.Holder = int64(xxhash.Sum64(fmt.Appendf(nil, "%d %d.%d", info.ID, c.born.Unix(), c.born.Nanosecond()))>>1 | 1)
	return c, err
}

// A Bid is a claim that has yet to be put. The log records its nonce first.
type Bid struct {
	Label
	// Renews says that the claimant's own directory made the last claim, and that
	// nothing has happened to the folder since.
	Renews bool
	// Vacant says that the folder is nobody's.
	Vacant bool
	// Unknown are the complete copies that the claimant does not list, and Missing
	// those that it lists and the folder lacks. A bid that follows a claim does not look.
	Unknown, Missing []Copy

	parent *claim // the claim that it follows, or nil if there is none
	// settled says that the parent is known to have won, so that others with its
	// number are only what losers have left.
	settled bool
	forced  bool
}

// Changes notes that the copies are not those of the last claim.
func (b *Bid) Changes() { b.Since = b.Number }

// Intent is what a log that has recorded held must record before it puts the bid.
func (b *Bid) Intent(held state.Claim) state.Claim {
	if b.parent != nil {
		held = b.parent.Record()
	}
	held.Pending = b.Nonce
	return held
}

// Record is what a log records once it knows all that the claim covers.
func (l *Label) Record() state.Claim {
	return state.Claim{Number: l.Number, Nonce: l.Nonce, Holder: l.Holder}
}

// Bid returns the claimant's next claim, or why it may make none. It changes
// nothing, except that it withdraws a claim of the same directory that has lost.
func (f *Folder) Bid(ctx context.Context, c *Claimant) (Bid, error) {
	top, err := f.readNewest(ctx)
	if err != nil {
		return Bid{}, err
	}
	if len(top) == 0 {
		return f.firstBid(ctx, c)
	}
	held := slices.IndexFunc(top, func(t claim) bool { return t.is(c.Held.Number, c.Held.Nonce) })
	if held >= 0 && c.Held.Holder == c.Holder {
		return c.follow(&top[held], true), nil
	}
	pending := slices.IndexFunc(top, func(t claim) bool { return t.is(t.Number, c.Held.Pending) && t.Holder == c.Holder })
	if len(top) > 1 && pending >= 0 {
		if err := f.Delete(ctx, top[pending].name); err != nil {
			return Bid{}, err
		}
		return f.Bid(ctx, c)
	}
	t := &top[0]
	switch {
	case len(top) > 1 || errors.Is(t.unreadable, errVanished):
		return Bid{}, f.contested()
	case t.unreadable != nil:
		return Bid{}, fmt.Errorf("%w; if this log is the folder's owner, %s", t.unreadable, takeOver)
	case t.ID != c.ID:
		return Bid{}, f.strangers()
	case held >= 0 || t.Nonce == c.Held.Pending:
		return c.follow(t, false), nil
	case c.Held.Pending != 0 && t.Holder == c.Holder && t.Number == c.Held.Number+1 && t.End <= c.End:
		// An earlier attempt has arrived after the log had given up on it.
		return c.follow(t, false), nil
	case t.Holder == c.Held.Holder && t.Since <= c.Held.Number && c.Held.Number < t.Number:
		// The owner has only renewed its claim since this copy of it was made.
		bid := c.follow(t, false)
		bid.Renews = false
		return bid, nil
	}
	return Bid{}, f.behind()
}

// follow returns the bid that comes after parent.
func (c *Claimant) follow(parent *claim, settled bool) Bid {
	bid := c.bid(parent.Number + 1)
	bid.parent, bid.settled, bid.Renews = parent, settled, parent.Holder == c.Holder
	if bid.Renews && parent.LogStart == c.LogStart && parent.End == c.End {
		bid.Since = parent.Since
	}
	return bid
}

func (c *Claimant) bid(number int64) Bid {
	bid := Bid{Label: c.Label}
	bid.Number, bid.Since, bid.Nonce = number, number, rand.Int64()|1
	return bid
}

// firstBid is for a folder that is new, is the first release's, or has lost its claims.
// With no claim to go by, it compares the copies themselves.
func (f *Folder) firstBid(ctx context.Context, c *Claimant) (Bid, error) {
	label, err := f.Label(ctx)
	if err != nil {
		return Bid{}, err
	}
	names, err := f.list(ctx, "")
	if err != nil {
		return Bid{}, err
	}
	needsCopies := c.End > c.LogStart
	switch {
	case slices.ContainsFunc(names, layout.IsLogFile):
		return Bid{}, fmt.Errorf("%s is the directory of a log; %w", f.url(""), ErrUnfit)
	case label == nil && needsCopies:
		return Bid{}, fmt.Errorf("%w: folder %s of %s has lost this log's copies; to go on without them, %s", ErrStore, f.Name, f.URL, takeOver)
	case label == nil:
		bid := c.bid(c.Held.Number + 1)
		bid.Vacant = true
		return bid, nil
	case label.ID != c.ID:
		return Bid{}, f.strangers()
	}
	bid, err := f.compare(ctx, c, names, label.LogStart, 0)
	if err != nil {
		return Bid{}, err
	}
	// A kill may have kept a log from listing its last copy, which it then adopts.
	adopts := len(bid.Unknown) == 1 && c.Uncopied != nil && c.Stored.StoreURL != "" &&
		bid.Unknown[0].Base == c.Uncopied.Base && bid.Unknown[0].Fingerprint() == c.Uncopied.Fingerprint()
	if len(bid.Unknown) > 0 && !adopts || len(bid.Missing) > 0 || label.LogStart > c.LogStart && needsCopies {
		return Bid{}, f.behind()
	}
	// A directory that is younger than its newest copy's records did not make that copy.
	made := len(c.Inventory) == 0 || !c.born.IsZero() && slices.ContainsFunc(slices.Collect(maps.Values(c.Inventory)),
		func(copied *Copy) bool { return c.born.UnixMilli() <= copied.ModTime })
	bid.Renews = c.Held.Holder == c.Holder || c.Held.Holder == 0 && made
	return bid, nil
}

// compare returns a bid above the claim numbered last, which says how the folder
// differs from what the claimant lists. Copies below logStart are nobody's.
func (f *Folder) compare(ctx context.Context, c *Claimant, names []string, logStart, last int64) (Bid, error) {
	last = max(last, c.Held.Number)
	for _, name := range names {
		o, _ := parseObject(name)
		last = max(last, o.claim)
	}
	bid := c.bid(last + 1)
	bid.Missing = slices.DeleteFunc(c.Inventory.Live(c.Stored), func(listed Copy) bool {
		_, found := slices.BinarySearch(names, objectName(&listed, layout.Summary))
		return found
	})
	unknown, err := f.readCopies(ctx, names, func(name string, _ object) bool {
		base, _, _ := layout.Parse(name)
		return c.Inventory[base] == nil || objectName(c.Inventory[base], layout.Summary) != name
	})
	bid.Unknown = slices.DeleteFunc(unknown, func(c Copy) bool { return c.Next <= logStart })
	return bid, err
}

// ForcedBid returns a claim that follows the newest, whoever made that and
// whatever it covers. It changes nothing.
func (f *Folder) ForcedBid(ctx context.Context, c *Claimant) (Bid, error) {
	claims, err := f.readClaims(ctx)
	if err != nil {
		return Bid{}, err
	}
	names, err := f.list(ctx, "")
	if err != nil {
		return Bid{}, err
	}
	var last int64
	if len(claims) > 0 {
		last = claims[len(claims)-1].Number
	}
	bid, err := f.compare(ctx, c, names, 0, last)
	bid.forced = true
	return bid, err
}

// Claim puts a bid. If it returns nil, the bid has won.
func (f *Folder) Claim(ctx context.Context, bid Bid) error {
	if err := f.putClaim(ctx, bid.Label); err != nil {
		return err
	}
	claims, err := f.readClaims(ctx)
	if err != nil {
		return err
	}
	mine := slices.IndexFunc(claims, func(c claim) bool { return c.is(bid.Number, bid.Nonce) })
	if mine < 0 {
		return f.contested()
	}
	name := claims[mine].name
	if bid.beats(slices.Delete(claims, mine, mine+1)) {
		return nil
	}
	return errors.Join(f.contested(), f.Delete(ctx, name))
}

// beats reports whether the bid wins, given the other claims after its Put.
func (b *Bid) beats(others []claim) bool {
	top := newest(others)
	switch {
	case b.forced:
		return len(top) == 0 || top[0].Number < b.Number
	case b.parent == nil:
		return len(top) == 0
	}
	follows := slices.ContainsFunc(top, func(c claim) bool { return c.is(b.parent.Number, b.parent.Nonce) })
	return follows && (b.settled || len(top) == 1)
}

// Newest returns what the folder's newest claim says, or else its label, or nil.
func (f *Folder) Newest(ctx context.Context) (*Label, error) {
	top, err := f.readNewest(ctx)
	if err != nil {
		return nil, err
	}
	if len(top) == 0 {
		return f.Label(ctx)
	}
	for _, t := range top {
		if errors.Is(t.unreadable, errVanished) {
			return nil, f.contested()
		}
		if t.unreadable != nil {
			return nil, t.unreadable
		}
	}
	// Which rival has won is unknown, and only the owner's can reach further.
	furthest := slices.MaxFunc(top, func(a, b claim) int { return cmp.Compare(a.End, b.End) })
	return &furthest.Label, nil
}

const takeOver = "give it the folder with Log.TakeOver or 'strake take-over'"

func (f *Folder) contested() error {
	return fmt.Errorf("%w: another log claims folder %s of %s at the same time; try again, and if the other is gone for good, %s",
		ErrNotOwner, f.Name, f.URL, takeOver)
}

func (f *Folder) strangers() error {
	return fmt.Errorf("%w: folder %s of %s belongs to another log; %w, or, at the cost of the other's copies, %s",
		ErrNotOwner, f.Name, f.URL, ErrUnfit, takeOver)
}

func (f *Folder) behind() error {
	return fmt.Errorf("%w: another copy of this log has gone on in folder %s of %s, so this one has fallen behind; "+
		"remove it, restore it anew, or, at the cost of what only the other has copied, %s", ErrNotOwner, f.Name, f.URL, takeOver)
}
