package s3store_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var sharings = flag.Int("sharings", 9, "how many seeds to run for each way of sharing a folder")

// Two logs take turns at every request to the store, which a seed may also fail
// before or after it has had its effect.
func TestTwoLogsInOneFolderNeverDeleteWhatTheOtherNeeds(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		seeds := *sharings
		if strings.HasPrefix(s.tier.URL, "file:") { // in memory, there is time for more
			s.Store, seeds = nil, 3*seeds
		}
		for _, kin := range []string{"unrelated", "copied", "restored"} {
			for _, conditional := range [][2]bool{{false, false}, {true, true}, {true, false}} {
				t.Run(fmt.Sprint(kin, conditional), func(t *testing.T) {
					if s.Store != nil && conditional[0] && !refusesASecondPut(t, s.Store) {
						t.Skip("the server has no conditional writes")
					}
					for seed := range uint64(seeds) {
						share(t, s.Store, kin, conditional, seed)
					}
				})
			}
		}
	})
}

func refusesASecondPut(t *testing.T, store log.Store) bool {
	conditional, ok := store.(log.ConditionalStore)
	if !ok {
		return false
	}
	_ = conditional.PutIfAbsent(t.Context(), "probe/taken", strings.NewReader("a"), 1) // the second tells
	return errors.Is(conditional.PutIfAbsent(t.Context(), "probe/taken", strings.NewReader("b"), 1), fs.ErrExist)
}

// A sharing is two logs and their folder. One goroutine runs at a time.
type sharing struct {
	*testing.T
	name    string
	random  *rand.Rand
	disk    *simfs.FS
	store   log.Store
	sharers [2]*sharer
	yielded chan struct{}
	story   []string
	values  int
	// excused are the values that a log has dropped as the folder's owner.
	excused map[string]bool
}

type sharer struct {
	*sharing
	dir         string
	conditional bool
	log         *log.Log // nil before it exists, and once it is being removed
	holds       map[int64]string
	dropped     map[string]bool
	hasClaimed  bool
	removed     bool

	turn     chan struct{}
	finished bool
	cancel   context.CancelFunc
}

// share uses a store in memory if it is given none.
func share(t *testing.T, store log.Store, kin string, conditional [2]bool, seed uint64) {
	s := &sharing{
		T: t, name: fmt.Sprintf("%s-%t-%t-%d", kin, conditional[0], conditional[1], seed), random: rand.New(rand.NewPCG(seed, uint64(len(kin)))),
		disk: simfs.New(seed), store: store, yielded: make(chan struct{}), excused: map[string]bool{},
	}
	defer s.disk.Mount()()
	if store == nil {
		s.store, _ = log.OpenDirStore("file://" + s.disk.Path("store"))
	}
	for i, dir := range []string{"first", "second"} {
		s.sharers[i] = &sharer{
			sharing: s, dir: s.disk.Path(dir), conditional: conditional[i],
			holds: map[int64]string{}, dropped: map[string]bool{}, turn: make(chan struct{}),
		}
	}
	first, second := s.sharers[0], s.sharers[1]
	first.open()
	first.grow()
	if kin == "restored" || kin == "copied" && seed%3 > 0 {
		_, err := first.log.Clean(t.Context())
		s.must(err)
	}
	go first.live(func() {})
	go second.live(func() { second.arise(kin, first) })
	for running := first; !first.finished || !second.finished; {
		// Short bursts meet in the middle of claims, and long ones pass a stalled log.
		if burst := []int{2, 5, 40}[seed/3%3]; running.finished || s.random.IntN(burst) == 0 {
			running = s.sharers[s.random.IntN(2)]
		}
		if !running.finished {
			running.turn <- struct{}{}
			<-s.yielded
		}
	}
	if !t.Failed() {
		s.settle()
	}
	for _, each := range s.sharers {
		if each.log != nil {
			s.must(each.log.Close())
		}
	}
	if t.Failed() {
		t.Fatalf("%s:\n%s", s.name, strings.Join(s.story, "\n"))
	}
}

func (s *sharing) must(err error) {
	s.Helper()
	if err != nil {
		s.Error(err)
	}
}

func (s *sharer) tell(format string, args ...any) {
	s.story = append(s.story, s.dir[strings.LastIndex(s.dir, "/")+1:]+": "+fmt.Sprintf(format, args...))
}

func (s *sharer) options() log.Options {
	var store log.Store = paced{s.store, s}
	if s.conditional {
		store = pacedConditional{paced{s.store, s}}
	}
	return log.Options{Tier: log.Tier{
		URL: "test://store", Name: s.name, Open: func(string) (log.Store, error) { return store, nil },
		Local: log.Retention{Bytes: log.KeepNone}, CacheBytes: 1, Backoff: time.Nanosecond,
	}}
}

func (s *sharer) open() {
	var err error
	s.log, err = log.Open(s.dir, s.options())
	s.must(err)
}

// pacing marks the calls whose requests wait for their turn.
type pacing struct{}

func (s *sharer) paced() context.Context {
	ctx, cancel := context.WithCancel(context.WithValue(s.Context(), pacing{}, true))
	s.cancel = cancel
	return ctx
}

func (s *sharer) wait() {
	s.yielded <- struct{}{}
	<-s.turn
}

func (s *sharer) live(begin func()) {
	<-s.turn
	defer func() {
		s.finished = true
		s.yielded <- struct{}{}
	}()
	begin()
	steps := []func(){s.grow, s.grow, s.pass, s.pass, s.pass, s.pass, s.trim, s.truncate, s.reopen}
	for n := []int{0, 4, 10, 10, 12}[s.random.IntN(5)]; n > 0 && s.log != nil && !s.Failed(); n-- {
		steps[s.random.IntN(len(steps))]()
		s.check()
		s.wait()
	}
	if s.log != nil && s.random.IntN(2) == 0 {
		s.remove()
		s.check()
	}
}

// arise makes the second log, wherever the first has got to.
func (s *sharer) arise(kin string, first *sharer) {
	switch {
	case kin == "unrelated":
		s.open()
		s.grow()
		s.pass()
	case first.log == nil:
	case kin == "copied":
		s.tell("copy")
		s.must(vfs.At(s.dir).Make())
		for path, data := range s.disk.Files() {
			if name, ok := strings.CutPrefix(path, "first/"); ok {
				s.must(vfs.At(s.dir).WriteFile(name, data))
			}
		}
		s.holds, s.dropped = maps.Clone(first.holds), maps.Clone(first.dropped)
		s.open()
	default:
		restored, err := log.Restore(s.paced(), s.dir, s.options())
		s.tell("restore: %v", err)
		if err != nil {
			return
		}
		// What the original has dropped meanwhile, it never had.
		s.log = restored
		for offset := restored.Offsets().LogStart; offset < restored.Offsets().LogEnd; offset++ {
			if value, err := s.read(offset); err == nil {
				s.holds[offset] = value
			}
		}
	}
}

func (s *sharer) grow() {
	for range 2 {
		s.values++
		value := fmt.Sprint("value ", s.values)
		info, err := s.log.Append(record.Record{Value: []byte(value)})
		s.must(errors.Join(err, s.log.Roll()))
		s.holds[info.FirstOffset] = value
	}
	s.tell("grow to %d", s.log.Offsets().LogEnd)
}

func (s *sharer) pass() {
	s.tell("clean")
	_, err := s.log.Clean(s.paced())
	s.tell("cleaned: %v", err)
}

func (s *sharer) drop(from, to int64) {
	for offset := from; offset < to; offset++ {
		s.dropped[s.holds[offset]] = true
		delete(s.holds, offset)
	}
}

func (s *sharer) trim() {
	o := s.log.Offsets()
	to := min(o.LogStart+1+s.random.Int64N(2), o.LogEnd)
	s.tell("trim to %d", to)
	s.must(s.log.DeleteBefore(to))
	s.drop(o.LogStart, to)
}

// truncate goes back to the log start, since all above it may be only in the store.
func (s *sharer) truncate() {
	o := s.log.Offsets()
	s.tell("truncate to %d", o.LogStart)
	s.must(s.log.TruncateTo(o.LogStart))
	s.drop(o.LogStart, o.LogEnd)
}

func (s *sharer) reopen() {
	s.tell("reopen")
	s.must(s.log.Close())
	s.open()
}

func (s *sharer) remove() {
	o := s.log.Offsets()
	s.must(s.log.Close())
	s.log, s.removed = nil, true
	s.drop(o.LogStart, o.LogEnd)
	if s.hasClaimed {
		maps.Copy(s.excused, s.dropped)
	}
	s.tell("remove")
	s.tell("removed: %v", log.Remove(s.paced(), s.dir, s.options()))
}

func (s *sharer) read(offset int64) (string, error) {
	for r, err := range s.log.Records(offset, log.ReadUncommitted) {
		return string(r.Value), err
	}
	return "", io.EOF
}

// check reads all that either log should hold.
func (s *sharing) check() {
	for _, each := range s.sharers {
		for offset, want := range each.holds {
			if each.log == nil || s.excused[want] {
				continue
			}
			if got, err := each.read(offset); got != want {
				s.Errorf("%s has lost %q at offset %d: %q, %v", each.dir, want, offset, got, err)
			}
		}
	}
}

// settle has each log make passes alone. Then one owns the folder, which restores it.
func (s *sharing) settle() {
	var owners []*sharer
	for round := range 2 {
		for _, each := range s.sharers {
			if each.log == nil {
				continue
			}
			_, err := each.log.Clean(s.Context())
			each.tell("cleaned alone: %v", err)
			if err == nil && round == 1 {
				owners = append(owners, each)
			}
			if removed := s.sharers[0].removed || s.sharers[1].removed; err != nil && !removed && !errors.Is(err, log.ErrNotOwner) {
				s.Error(err)
			}
		}
	}
	s.check()
	if len(owners) > 1 || len(owners) == 0 && !s.sharers[0].removed && !s.sharers[1].removed {
		s.Errorf("the folder has %d owners", len(owners))
	}
	for _, owner := range owners {
		restored, err := log.Restore(s.Context(), s.disk.Path("third"), owner.options())
		if s.must(err); err != nil {
			return
		}
		third := &sharer{sharing: s, log: restored}
		for offset, want := range owner.holds {
			if got, err := third.read(offset); got != want {
				s.Errorf("the owner's %q at offset %d is restored as %q, %v", want, offset, got, err)
			}
		}
		s.must(restored.Close())
	}
}

// A paced store makes each request of one log wait for its turn.
type paced struct {
	log.Store
	sharer *sharer
}

func (p paced) do(ctx context.Context, verb, name string, request func() error) error {
	s := p.sharer
	interrupted := -1
	if ctx.Value(pacing{}) != nil {
		s.wait()
		s.tell("  %s %s", verb, name)
		interrupted = s.random.IntN(120)
	}
	if verb == "put" && strings.HasSuffix(name, ".claim") {
		s.hasClaimed = true
	}
	if verb == "put" && strings.HasSuffix(name, "/strake-log") { // which only an owner writes
		maps.Copy(s.excused, s.dropped)
	}
	var err error
	if interrupted != 0 {
		err = request()
	}
	if interrupted == 0 || interrupted == 1 {
		s.cancel()
		return context.Canceled
	}
	return err
}

func (p paced) Put(ctx context.Context, name string, data io.Reader, size int64) error {
	return p.do(ctx, "put", name, func() error { return p.Store.Put(ctx, name, data, size) })
}

func (p paced) Get(ctx context.Context, name string, position, length int64) (io.ReadCloser, error) {
	var data []byte
	err := p.do(ctx, "get", name, func() error {
		body, err := p.Store.Get(ctx, name, position, length)
		if err != nil {
			return err
		}
		data, err = io.ReadAll(body)
		return errors.Join(err, body.Close())
	})
	return io.NopCloser(strings.NewReader(string(data))), err
}

func (p paced) List(ctx context.Context, folder string) (names []string, err error) {
	err = p.do(ctx, "list", folder, func() (err error) {
		names, err = p.Store.List(ctx, folder)
		return err
	})
	return names, err
}

func (p paced) Delete(ctx context.Context, name string) error {
	return p.do(ctx, "delete", name, func() error { return p.Store.Delete(ctx, name) })
}

type pacedConditional struct{ paced }

func (p pacedConditional) PutIfAbsent(ctx context.Context, name string, data io.Reader, size int64) error {
	return p.do(ctx, "put", name, func() error { return p.Store.(log.ConditionalStore).PutIfAbsent(ctx, name, data, size) })
}
