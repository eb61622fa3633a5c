// Package setting defines Kafka's topic configs: the values that each takes, and
// what it does to a log's options. It does no I/O.
package setting

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/strake/strake/log"
)

// MaxMessageBytes is Kafka's default for max.message.bytes.
const MaxMessageBytes = 1<<20 + 12

// A Definition describes one setting.
type Definition struct {
	Name string
	// Synonym names the broker config that gives the default, if Kafka has one.
	Synonym string
	Doc     string

	domain domain
	effect effect
}

// Type returns the kind of value that the setting takes.
func (d *Definition) Type() Type { return d.domain.kind }

// Canonical spells a value as Kafka describes it. An invalid one stays as it is.
func (d *Definition) Canonical(value string) string {
	if parsed, err := d.parse(value); err == nil {
		return parsed
	}
	return value
}

// Lookup returns the definition of the setting with that name.
func Lookup(name string) (*Definition, error) {
	if d := byName[name]; d != nil {
		return d, nil
	}
	return nil, fmt.Errorf("%.*q is none of %s", maxLength, name, allNames)
}

var allNames = strings.Join(slices.Sorted(maps.Keys(byName)), ", ")

var byName = func() map[string]*Definition {
	all := make(map[string]*Definition)
	for i := range definitions {
		all[definitions[i].Name] = &definitions[i]
	}
	return all
}()

// A Base is what a topic's settings are laid over.
type Base struct {
	// Log has its defaults filled in. If it names a store, topics are tiered by default.
	Log log.Options
	// TierURL, unless empty, names the store of the topics that ask for one.
	TierURL string
	// InCluster says that topics have replicas on other brokers.
	InCluster bool
}

// Defaults returns the value of each setting for a topic that has none of its own.
// It leaves out a setting that has no default.
func (b Base) Defaults() map[string]string {
	p, values := b.profile(), make(map[string]string, len(definitions))
	for _, d := range definitions {
		if d.effect.get != nil {
			values[d.Name] = d.effect.get(p)
		}
	}
	if b.InCluster {
		values[MinInSync] = "2"
	}
	return values
}

// Apply returns the options of a log of a topic with these settings. It asks less
// of them than [Base.CheckNew] does, so that a stored topic opens under any base.
func (b Base) Apply(settings map[string]string) (log.Options, error) {
	p := b.profile()
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		d, err := Lookup(name)
		if err != nil {
			return b.Log, err
		}
		if d.effect.set == nil {
			continue
		}
		value, err := d.parse(settings[name])
		if err != nil {
			return b.Log, err
		}
		d.effect.set(p, value)
	}
	return p.options(), nil
}
