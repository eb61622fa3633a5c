package tier

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"

	"github.com/strake/strake/internal/layout"
)

// claimsFolder lies inside a log's folder, so that listing it costs the same
// however many copies there are.
const claimsFolder = "strake-claims"

// claimSuffix follows the number in a claim's name. It has the nonce, unless the
// store made sure that the name was free.
var claimSuffix = regexp.MustCompile(`^(-[0-9a-f]{16})?\.claim$`)

// A claim is an object in the claims folder.
type claim struct {
	// Label has only the number if the object could not be read.
	Label
	name string
	// unreadable is why not. Such a claim still counts against its rivals.
	unreadable error
}

func (c *claim) is(number, nonce int64) bool {
	return c.unreadable == nil && c.Number == number && c.Nonce == nonce
}

// errVanished is a claim that was deleted between the listing and the reading.
var errVanished = errors.New("it is being claimed at this moment")

// readClaims returns the folder's claims by number.
func (f *Folder) readClaims(ctx context.Context) ([]claim, error) {
	names, err := f.list(ctx, claimsFolder)
	if err != nil {
		return nil, err
	}
	var claims []claim
	for _, name := range names {
		number, suffix, _ := layout.Parse(name)
		if !claimSuffix.MatchString(suffix) {
			continue
		}
		c := claim{Label: Label{Number: number}, name: claimsFolder + "/" + name}
		data, err := f.readAll(ctx, c.name)
		if err != nil {
			return nil, err
		}
		label, err := f.parseLabel(c.name, data)
		switch {
		case data == nil:
			c.unreadable = errVanished
		case errors.Is(err, ErrStore):
			c.unreadable = err
		case err != nil:
			return nil, err
		default:
			c.Label = *label
		}
		claims = append(claims, c)
	}
	return claims, nil
}

// newest returns the claims that have the highest number.
func newest(claims []claim) []claim {
	if len(claims) == 0 {
		return nil
	}
	highest := claims[len(claims)-1].Number
	return claims[slices.IndexFunc(claims, func(c claim) bool { return c.Number == highest }):]
}

// readNewest is readClaims for the newest. It looks again if one has just been
// replaced, as happens beside an owner that is at work.
func (f *Folder) readNewest(ctx context.Context) (top []claim, err error) {
	for range attempts {
		claims, err := f.readClaims(ctx)
		if err != nil {
			return nil, err
		}
		top = newest(claims)
		if !slices.ContainsFunc(top, func(c claim) bool { return errors.Is(c.unreadable, errVanished) }) {
			break
		}
	}
	return top, nil
}

// putClaim does not say whether the claim has won, or even whether it is there.
func (f *Folder) putClaim(ctx context.Context, label Label) error {
	data := label.encode()
	if store, ok := f.Store.(conditionalStore); ok {
		name, unsupported := claimsFolder+"/"+layout.Name(label.Number, ".claim"), false
		err := f.insist(ctx, "write", name, 0, func(ctx context.Context) error {
			err := store.PutIfAbsent(ctx, f.object(name), bytes.NewReader(data), int64(len(data)))
			unsupported = errors.Is(err, errors.ErrUnsupported)
			if unsupported || errors.Is(err, fs.ErrExist) {
				return nil
			}
			return err
		})
		if !unsupported {
			return err
		}
	}
	return f.putBytes(ctx, claimsFolder+"/"+layout.Name(label.Number, fmt.Sprintf("-%016x.claim", label.Nonce)), data)
}

// DropClaims deletes the claims below a number, oldest first, with what
// interrupted attempts at them have left.
func (f *Folder) DropClaims(ctx context.Context, below int64) error {
	names, err := f.list(ctx, claimsFolder)
	if err != nil {
		return err
	}
	for _, name := range names {
		if number, _, numbered := layout.Parse(name); numbered && number < below {
			if err := f.Delete(ctx, claimsFolder+"/"+name); err != nil {
				return err
			}
		}
	}
	return nil
}
