package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/state"
)

// A Copy is a segment in the store, with the claim under which it was made.
type Copy = state.Entry

func objectName(c *Copy, extension string) string {
	name := layout.Name(c.Base, fmt.Sprintf("-%016x", c.Fingerprint()))
	if c.Claim > 0 {
		name += fmt.Sprint("-", c.Claim)
	}
	return name + extension
}

// objectPattern matches the name of a copy's object, or of an interrupted Put of one.
var objectPattern = regexp.MustCompile(
	`^\d{20}-[0-9a-f]{16}(?:-(\d{1,18}))?(\.(?:log|index|timeindex|txnindex|snapshot|window|epochs|summary))((?:\.[0-9a-f]+)?\.tmp)?$`)

// An object is the parts of such a name.
type object struct {
	claim     int64
	extension string
	temporary bool
}

func parseObject(name string) (object, bool) {
	parts := objectPattern.FindStringSubmatch(name)
	if parts == nil {
		return object{}, false
	}
	claim, _ := strconv.ParseInt(parts[1], 10, 64) // without one it is 0
	return object{claim: claim, extension: parts[2], temporary: parts[3] != ""}, true
}

func (o object) isSummary() bool { return o.extension == layout.Summary && !o.temporary }

// Upload copies a segment's data, and its other files by extension.
func (f *Folder) Upload(ctx context.Context, c *Copy, data io.ReaderAt, others map[string][]byte) error {
	if err := f.put(ctx, objectName(c, layout.Log), data, c.Size); err != nil {
		return err
	}
	for _, extension := range [...]string{layout.Index, layout.TimeIndex, layout.TxnIndex, layout.Snapshot, layout.Window, layout.Epochs} {
		if contents := others[extension]; len(contents) > 0 {
			if err := f.putBytes(ctx, objectName(c, extension), contents); err != nil {
				return err
			}
		}
	}
	encoded, _ := c.AppendBinary(nil) // it cannot fail
	return f.putBytes(ctx, objectName(c, layout.Summary), encoded)
}

// readCopies reads those of the named summaries that wanted takes.
func (f *Folder) readCopies(ctx context.Context, names []string, wanted func(name string, o object) bool) ([]Copy, error) {
	var copies []Copy
	for _, name := range names {
		o, ok := parseObject(name)
		if !ok || !o.isSummary() || !wanted(name, o) {
			continue
		}
		data, err := f.readAll(ctx, name)
		if err != nil {
			return nil, err
		}
		c := Copy{Claim: o.claim}
		switch err := c.UnmarshalBinary(data); {
		case errors.Is(err, errors.ErrUnsupported):
			return nil, fmt.Errorf("%s: %w: %w", f.url(name), state.ErrNewer, err)
		case err == nil:
			copies = append(copies, c)
		case data != nil:
			return nil, fmt.Errorf("%w: %s: %w", ErrStore, f.url(name), err)
		}
	}
	return copies, nil
}

// Copies returns, by base, the complete copies that count under a claim with that
// number and end, or with 0 under any. Where others have yet to be deleted, the latest claim's are meant.
func (f *Folder) Copies(ctx context.Context, claim, end int64) ([]Copy, error) {
	names, err := f.list(ctx, "")
	if err != nil {
		return nil, err
	}
	found, err := f.readCopies(ctx, names, func(_ string, o object) bool { return claim == 0 || o.claim <= claim })
	if err != nil {
		return nil, err
	}
	slices.SortFunc(found, func(a, b Copy) int { return cmp.Or(cmp.Compare(b.Next, a.Next), cmp.Compare(b.Claim, a.Claim)) })
	var copies []Copy
	for _, c := range found {
		if c.Next <= end {
			copies = append(copies, c)
			end = c.Base
		}
	}
	slices.Reverse(copies)
	return copies, nil
}

// Surplus returns the objects of every copy but those to keep, and what
// interrupted puts have left. Deleted in that order, from both ends inwards, they
// leave no hole and no half of a copy that counts. No stranger's object is among them.
func (f *Folder) Surplus(ctx context.Context, keep []Copy) ([]string, error) {
	names, err := f.list(ctx, "")
	if err != nil {
		return nil, err
	}
	kept := make(map[string]bool, len(keep))
	for i := range keep {
		kept[objectName(&keep[i], "")] = true
	}
	var early, late, rest []string
	for _, name := range names {
		o, isCopy := parseObject(name)
		base, _, _ := layout.Parse(name)
		switch {
		case !isCopy:
			if strings.HasPrefix(name, labelObject+".") && strings.HasSuffix(name, layout.Temp) {
				rest = append(rest, name)
			}
		case kept[strings.TrimSuffix(name, o.extension)]:
		case !o.isSummary():
			rest = append(rest, name)
		case len(keep) > 0 && base < keep[0].Base:
			early = append(early, name)
		default:
			late = append(late, name)
		}
	}
	slices.Reverse(late)
	return slices.Concat(late, early, rest), nil
}

// Vacate deletes the label, and the claims up to the one that emptied the folder.
func (f *Folder) Vacate(ctx context.Context, last int64) error {
	if err := f.Delete(ctx, labelObject); err != nil {
		return err
	}
	return f.DropClaims(ctx, last+1)
}
