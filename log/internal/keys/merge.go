package keys

import (
	"math"
	"slices"

	"github.com/strake/strake/internal/keyfile"
	"github.com/strake/strake/internal/vfs"
)

// fanIn is how many runs of one size become one. So a chain has at most three of each size,
// and an entry is written once more whenever the log grows fourfold.
const fanIn = 4

// due returns the runs to merge next, or none.
func (c *chain) due(runs []*run) []*run {
	var later int64
	var group []*run
	for i, r := range slices.Backward(runs) {
		size := max(r.Entries, 1)
		// Half a run short will do, since keys that repeat make runs a little uneven.
		if later+size/2 >= (fanIn-1)*size {
			group = runs[i:]
		} else if r.name == "" && !c.readOnly && group == nil {
			group = runs[i : i+1]
		}
		later += size
	}
	return group
}

// merge merges runs for as long as any are due. It drops the entries below the log start.
func (c *chain) merge(logStart int64, pace func()) error {
	for {
		runs, stamp := c.borrow()
		group := c.due(runs)
		if len(group) == 0 {
			release(runs)
			return nil
		}
		last := group[len(group)-1]
		h := keyfile.Header{Log: c.log, Truncations: stamp.Truncations, From: group[0].From, To: last.To, Resume: last.Resume}
		merged, err := c.mergeRuns(group, h, logStart, pace)
		release(runs)
		if err != nil {
			return err
		}
		c.replace(group, []*run{merged})
	}
}

func (c *chain) mergeRuns(group []*run, h keyfile.Header, logStart int64, pace func()) (merged *run, err error) {
	create := writeRun
	if c.readOnly {
		create = heapRun
	}
	err = useAll(group, nil, func(data [][]byte) error {
		entries, err := estimate(group, data, logStart)
		if err != nil {
			return err
		}
		merged, err = create(c.dir, h, entries, func(w *keyfile.Writer) error {
			const paceEntries = 4096
			added := 0
			return each(group, data, logStart, func(e keyfile.Entry) bool {
				w.Add(e)
				added++
				if added%paceEntries == 0 {
					pace()
				}
				return true
			})
		})
		return err
	})
	return merged, err
}

// useAll is run.use for several, of which data has the first ones' bytes.
func useAll(runs []*run, data [][]byte, read func(data [][]byte) error) error {
	if len(data) == len(runs) {
		return read(data)
	}
	return runs[len(data)].use(func(next []byte) error { return useAll(runs, append(data, next), read) })
}

// estimate returns about how many entries a merge leaves, from how densely the first lie.
func estimate(runs []*run, data [][]byte, logStart int64) (int64, error) {
	const sample = 16 << 10
	var seen, most int64
	var last uint64
	for _, r := range runs {
		most += r.Entries
	}
	err := each(runs, data, logStart, func(e keyfile.Entry) bool {
		seen, last = seen+1, e.Hash
		return seen < sample
	})
	if seen < sample {
		return seen, err
	}
	return int64(min(float64(most), sample*math.MaxUint64/float64(last))), err
}

// each shows visit the newest entry for each hash in order, until it returns false.
func each(runs []*run, data [][]byte, logStart int64, visit func(keyfile.Entry) bool) (err error) {
	all := make([]*keyfile.Reader, len(runs))
	var readers []*keyfile.Reader
	var reading *keyfile.Reader
	// A fault is charged to the run that was being read.
	err = vfs.Guard(func() error {
		for i, r := range runs {
			reading = r.Read(data[i])
			all[i] = reading
			if reading.Next() {
				readers = append(readers, reading)
			} else if reading.Err != nil {
				return reading.Err
			}
		}
		for len(readers) > 0 {
			least := keyfile.Entry{Hash: math.MaxUint64, Offset: -1}
			for _, r := range readers {
				least.Hash = min(least.Hash, r.Hash)
			}
			for i := len(readers) - 1; i >= 0; i-- {
				if readers[i].Hash != least.Hash {
					continue
				}
				reading = readers[i]
				least.Offset = max(least.Offset, reading.Offset)
				if reading.Next() {
					continue
				}
				if reading.Err != nil {
					return reading.Err
				}
				readers = slices.Delete(readers, i, i+1)
			}
			if least.Offset >= logStart && !visit(least) {
				break
			}
		}
		return nil
	})
	if err != nil {
		return damagedRun{runs[slices.Index(all, reading)], err}
	}
	return nil
}
