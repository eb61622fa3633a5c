package setting

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// CheckNew says what is wrong with the settings of a topic that is to be created.
func (b Base) CheckNew(settings map[string]string) error {
	t, err := b.resolve(settings)
	if err != nil {
		return err
	}
	if t.isTiered() && b.storeURL() == "" {
		return errNoStore
	}
	return b.checkRules(t)
}

// CheckChange says why a topic cannot go from its old settings to the next.
func (b Base) CheckChange(old, next map[string]string) error {
	t, err := b.resolve(next)
	if err != nil {
		return err
	}
	_, chose := old[tiered]
	wasTiered := AsksForTiering(old) || !chose && b.Log.Tier.URL != ""
	switch {
	case wasTiered && !t.isTiered():
		return fmt.Errorf("%s cannot be turned off, since a tiered log stays with its store", tiered)
	case !wasTiered && t.isTiered() && b.storeURL() == "":
		return errNoStore
	}
	return b.checkRules(t)
}

// AsksForTiering reports whether a topic's own settings turn tiering on.
func AsksForTiering(settings map[string]string) bool {
	value, own := settings[tiered]
	return own && byName[tiered].Canonical(value) == "true"
}

var errNoStore = errors.New(tiered + "=true needs an object store, and the broker was started without one (--tier, or Options.TierURL)")

// A topic has the canonical value of every setting, and those that it sets itself.
type topic struct{ values, own map[string]string }

func (t topic) isTiered() bool { return t.values[tiered] == "true" }

func (b Base) resolve(settings map[string]string) (topic, error) {
	t := topic{values: b.Defaults(), own: settings}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		d, err := Lookup(name)
		if err != nil {
			return topic{}, err
		}
		t.values[name], err = d.parse(settings[name])
		if err != nil {
			return topic{}, err
		}
	}
	return t, nil
}

// checkRules has those that no single value breaks, and that a log does not check itself.
func (b Base) checkRules(t topic) error {
	if least := getMaxDecompressed(b.profile()); whole(t.values[maxDecompressed]) < whole(least) {
		return fmt.Errorf("%s=%s would not be kept: a batch is limited to %s bytes decompressed, and its records have no limit of their own",
			maxDecompressed, t.values[maxDecompressed], least)
	}
	if !t.isTiered() {
		return nil
	}
	// Where tiering is only the default, the embedder may still turn it off for such a topic.
	if AsksForTiering(t.own) && strings.Contains(t.values[CleanupPolicy], "compact") {
		return errors.New("a topic cannot be both compacted and tiered")
	}
	if t.values[copyDisabled] == "true" {
		return fmt.Errorf("%s=true would not be kept: a tiered log goes on copying its segments", copyDisabled)
	}
	return errors.Join(t.checkLimits("ms"), t.checkLimits("bytes"))
}

// checkLimits has Kafka's rule that the wait for a copy lies within local retention,
// and that within retention. The broker's own local limits are not held against a topic.
func (t topic) checkLimits(unit string) error {
	total, local, lag := "retention."+unit, "local.retention."+unit, "remote.copy.lag."+unit
	if whole(t.values[local]) == asRetention {
		local = total
	}
	if _, own := t.own[local]; own && t.exceeds(local, total) {
		return t.tooLarge(local, total)
	}
	if whole(t.values[lag]) > 0 && t.exceeds(lag, local) {
		return t.tooLarge(lag, local)
	}
	return nil
}

// exceeds compares two limits, of which a negative one is none.
func (t topic) exceeds(inner, outer string) bool {
	in, out := whole(t.values[inner]), whole(t.values[outer])
	return out >= 0 && (in < 0 || in > out)
}

func (t topic) tooLarge(inner, outer string) error {
	return fmt.Errorf("%s=%s is more than %s=%s", inner, t.values[inner], outer, t.values[outer])
}
