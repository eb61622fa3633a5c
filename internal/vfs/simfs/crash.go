package simfs

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
)

// Seeds for Crash whose outcome is known.
const (
	LoseAll uint64 = iota // nothing unsynced survives
	KeepAll               // everything does, except what a failed sync dropped
)

// Clone returns an incarnation with the same live and durable images and the
// same unsynced changes. Open files, mappings, locks, background work, faults
// and the hook stay behind. The receiver goes on undisturbed.
func (s *FS) Clone() *FS {
	s.mu.Lock()
	defer s.mu.Unlock()
	return incarnate(s.machine, s.names.clone((*inode).clone))
}

// Kill ends the process but not the machine: the receiver dies as under DieAt,
// if it has not yet, and its Clone is returned.
func (s *FS) Kill() *FS {
	s.mu.Lock()
	s.die()
	s.mu.Unlock()
	return s.Clone()
}

// Crash returns what a process would find had the power failed now. The seed
// picks, for each unsynced sector and file size, any of the values it has had
// since its last sync, and keeps or loses each unsynced change of a name. The
// receiver goes on undisturbed.
func (s *FS) Crash(seed uint64) *FS {
	s.mu.Lock()
	defer s.mu.Unlock()
	outage := newOutage(seed)
	survivors := outage.survivingNames(&s.names)
	reachable := make(entries, len(survivors))
	reachable[rootEntry] = survivors[rootEntry].clone()
	survivors.walk(rootID, "", func(_ string, at entry, node *inode) {
		reachable[at] = outage.survivingInode(node)
	})
	next := s.machine
	next.seed = outage.random(0).Uint64() ^ s.seed
	return incarnate(next, settled(reachable))
}

// Unsynced reports whether there is anything for a Crash's seed to decide.
func (s *FS) Unsynced() bool {
	names := s.Clone().names
	for _, node := range names.live {
		if len(node.unsynced) > 0 {
			return true
		}
	}
	return len(names.unsynced) > 0
}

// An outage draws fates. Each inode has a random stream of its own, so the order
// in which they are visited does not matter.
type outage struct {
	seed uint64
	// chances are those from which each file's sectors, each file's size and the
	// names draw their chance that a change survives. Fair coins alone would
	// hardly ever lose a whole file, or just one sector of it.
	chances []float64
}

var (
	allLost = []float64{0}
	allKept = []float64{1}
	mixed   = []float64{0, 0.1, 0.5, 0.5, 0.8, 0.95, 1, 1}
)

func newOutage(seed uint64) outage {
	o := outage{seed: seed, chances: mixed}
	switch draw := o.random(0).IntN(10); {
	case seed == LoseAll, seed != KeepAll && draw == 0:
		o.chances = allLost
	case seed == KeepAll, draw == 1:
		o.chances = allKept
	}
	return o
}

func (o outage) random(stream uint64) *rand.Rand {
	const spread = 0x9e3779b97f4a7c15 // moves neighbouring seeds far apart
	return rand.New(rand.NewPCG(o.seed*spread, (stream+1)*spread))
}

func (o outage) chance(random *rand.Rand) float64 { return o.chances[random.IntN(len(o.chances))] }

func (o outage) survivingNames(ns *namespace) entries {
	random := o.random(rootID)
	chance := o.chance(random)
	survivors := maps.Clone(ns.durable)
	var lost []move
	for _, m := range ns.unsynced {
		if random.Float64() < chance && !slices.ContainsFunc(lost, m.sharesEntry) {
			survivors.apply(m)
		} else {
			lost = append(lost, m)
		}
	}
	return survivors
}

func (o outage) survivingInode(original *inode) *inode {
	node := original.clone()
	if len(node.unsynced) > 0 {
		o.settle(&node.durable, node.unsynced, o.random(node.id))
	}
	node.live, node.unsynced, node.allocated = node.durable.clone(), nil, node.durable.size
	return node
}

// settle applies to a durable image the changes that survive.
func (o outage) settle(disk *image, unsynced []change, random *rand.Rand) {
	changes := slices.Clone(unsynced)
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.index, b.index) })
	size, sizeChance, sectorChance := disk.size, o.chance(random), o.chance(random)
	for len(changes) > 0 {
		count := 1
		for count < len(changes) && changes[count].index == changes[0].index {
			count++
		}
		versions := changes[:count]
		changes = changes[count:]
		if versions[0].index == resized {
			if survivor, ok := pick(versions, sizeChance, random); ok {
				size = survivor.size
			}
		} else if survivor, ok := pick(versions, sectorChance, random); ok {
			survivor.applyTo(disk)
		}
	}
	disk.resize(size)
}

// pick returns the latest version with the given chance, and otherwise an
// earlier one or none.
func pick(versions []change, chance float64, random *rand.Rand) (change, bool) {
	reached := len(versions)
	switch {
	case chance == 0:
		return change{}, false
	case random.Float64() >= chance:
		if reached = random.IntN(len(versions)); reached == 0 {
			return change{}, false
		}
	}
	return versions[reached-1], true
}
