package crashtest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A specimen is a small closed log, with all that is true of it.
type specimen struct {
	promise
	leaderEpoch int32
	disk        *simfs.FS
	files       map[string][]byte
	answers     map[string]answer
}

func transact(id int64, k kind) action {
	return func(p *process) error {
		b := p.newBatch(p.now(), k, id)
		if !b.isMarker() {
			return p.appendEncoded(b)
		}
		return p.append(func() (log.AppendInfo, error) { return p.log.EndTransaction(b.marker(), txn.SameEpoch) }, b)
	}
}

func trimInsideSecondSegment(p *process) error {
	metadata, err := p.log.Metadata(context.Background(), log.MetadataFilter{})
	if err != nil {
		return err
	}
	return p.deleteBefore(metadata.Segments[1].BaseOffset + 1)
}

// The actions of a recipe are taken in order.
var recipes = []profile{
	{"plain", log.Options{}, []action{appendPlain, appendPlain, appendPlain, roll, appendPlain, roll, appendPlain, appendPlain}},
	{"transactional", log.Options{}, []action{
		transact(2, transactional), transact(3, transactional), transact(2, commitMarker), appendLocal, roll,
		transact(3, abortMarker), transact(3, transactional), appendIdempotent, endLocal, roll,
		transact(2, transactional), transact(3, commitMarker), transact(2, abortMarker),
	}},
	{"epochs", log.Options{Mode: log.Replicated}, []action{
		appendPlain, becomeLeader, appendPlain, becomeLeader, becomeLeader, appendPlain, roll,
		appendPlain, raiseHighWatermark, becomeLeader, appendPlain, appendPlain,
	}},
	{"compacted", log.Options{Compaction: compaction}, []action{
		appendPlain, appendIdempotent, appendPlain, transact(2, transactional), appendPlain, transact(2, abortMarker), appendPlain, roll,
		appendPlain, appendPlain, roll, clean, appendPlain,
	}},
	{"trimmed", log.Options{}, []action{
		appendIdempotent, transact(2, transactional), roll, appendPlain, transact(2, transactional), appendIdempotent, roll,
		transact(2, abortMarker), appendPlain, trimInsideSecondSegment,
	}},
}

func recipe(name string) *profile {
	return &recipes[slices.IndexFunc(recipes, func(p profile) bool { return p.name == name })]
}

func newSpecimen(tb testing.TB, recipe *profile) *specimen {
	disk := simfs.New(1)
	defer disk.Mount()()
	p := newProcess(recipe, disk, newLegacy(), 1)
	require.NoError(tb, p.explain(script(recipe.actions...)(p)))
	require.NoError(tb, reopen(p))
	s := &specimen{promise: p.now(), leaderEpoch: p.leaderEpoch}
	s.answers = s.ask(p.log)
	require.NoError(tb, p.close())
	s.disk = disk.Crash(simfs.LoseAll)
	s.files = s.disk.Files()
	return s
}

func (s *specimen) names() []string { return slices.Sorted(maps.Keys(s.files)) }

// A blemish gives one file other contents, or with nil removes it.
type blemish struct {
	name     string
	contents []byte
	// from and to bound the bytes that it has changed or taken away.
	from, to int
	what     string
}

func (s *specimen) flip(name string, position, bit int) blemish {
	contents := slices.Clone(s.files[name])
	contents[position] ^= 1 << bit
	return blemish{name, contents, position, position + 1, fmt.Sprintf("bit %d of byte %d of %s flipped", bit, position, name)}
}

func (s *specimen) shorten(name string, size int) blemish {
	return blemish{name, s.files[name][:size], size, len(s.files[name]), fmt.Sprintf("%s cut to %d bytes", name, size)}
}

func (s *specimen) remove(name string) blemish {
	return blemish{name, nil, 0, len(s.files[name]), name + " removed"}
}

// with returns a mounted copy of the disk that has some blemishes.
func (s *specimen) with(tb testing.TB, blemishes ...blemish) (disk *simfs.FS, unmount func()) {
	disk = s.disk.Clone()
	root := vfs.Dir{FS: disk, Path: disk.Root()}
	for _, b := range blemishes {
		require.NoError(tb, root.Remove(b.name))
		if b.contents != nil {
			require.NoError(tb, root.WriteFile(b.name, b.contents))
		}
	}
	disk = disk.Crash(simfs.KeepAll)
	return disk, disk.Mount()
}

// place returns the file and position of the batch that begins at an offset.
func (s *specimen) place(offset int64) (name string, position int) {
	for name, data := range s.files {
		for position, b := range storedBatches(name, data) {
			if b.BaseOffset() == offset {
				return name, position
			}
		}
	}
	panic(fmt.Sprint("no batch begins at ", offset))
}

// storedBatches returns those of an intact file by position, if it is a segment.
func storedBatches(name string, data []byte) map[int]record.Batch {
	batches := map[int]record.Batch{}
	for position := 0; isSegment(name) && position < len(data); position += len(batches[position]) {
		batches[position] = data[position:][:record.Batch(data[position:]).Size()]
	}
	return batches
}

// An answer is what came before an error, if there was one.
type answer struct {
	items []string
	err   error
}

func answerOf[T any](items []T, err error) answer {
	a := answer{err: err}
	for _, item := range items {
		a.items = append(a.items, fmt.Sprintf("%#v", item))
	}
	return a
}

func oneAnswer[T any](item T, err error) answer {
	if err != nil {
		return answer{err: err}
	}
	return answerOf([]T{item}, nil)
}

// ask puts every kind of question to a log.
func (s *specimen) ask(l *log.Log) map[string]answer {
	ctx, offsets, answers := context.Background(), l.Offsets(), map[string]answer{}
	answers["bounds"] = oneAnswer([]int64{offsets.LogStart, offsets.HighWatermark, offsets.LogEnd}, nil)
	for i, b := range s.written.from(s.start.lowest) {
		from := max(b.first, s.start.lowest)
		if i%3 == 0 {
			answers[fmt.Sprint("records from ", from)] = answerOf(read(l, from, log.ReadReplica))
			answers[fmt.Sprint("committed from ", from)] = answerOf(read(l, from, log.ReadCommitted))
			answers[fmt.Sprint("batches from ", from)] = answerOf(fetchAll(l, from, s.end))
		}
	}
	for _, spec := range []int64{log.MaxTimestamp, dawn.UnixMilli(), dawn.Add(4 * time.Second).UnixMilli(), dawn.Add(8 * time.Second).UnixMilli()} {
		answers[fmt.Sprint("offset at ", spec)] = oneAnswer(l.ListOffset(ctx, spec, log.ReadReplica))
	}

	// These return no error of their own, so the one that Open has met stands for it.
	var damage error
	if found := l.Recovery().Damage; len(found) > 0 {
		damage = found[0]
	}
	answers["last stable offset"] = oneAnswer(offsets.LastStable, damage)
	for epoch := range int32(6) {
		found, end := l.EndOffsetForEpoch(epoch)
		answers[fmt.Sprint("end of epoch ", epoch)] = oneAnswer(epochEnd{found, end}, damage)
	}
	producers, err := l.Producers(ctx)
	if damage != nil || err != nil {
		producers, err = nil, fmt.Errorf("%w, %w", damage, err)
	}
	answers["producers"] = answerOf(producers, err)
	return answers
}

// checkAnswers requires each answer to be right, or to end early with an error.
func (s *specimen) checkAnswers(l *log.Log) error {
	answers := s.ask(l)
	for _, question := range slices.Sorted(maps.Keys(answers)) {
		got, want := answers[question], s.answers[question].items
		if got.err != nil {
			want = want[:min(len(want), len(got.items))]
		}
		if !slices.Equal(got.items, want) {
			return wrongAnswer{question, got.items, want}
		}
	}
	return nil
}

type wrongAnswer struct {
	question  string
	got, want []string
}

func (w wrongAnswer) Error() string {
	same := 0
	for same < min(len(w.got), len(w.want)) && w.got[same] == w.want[same] {
		same++
	}
	return fmt.Sprintf("%s: after %d right items come %.200s, not %.200s", w.question, same, w.got[same:], w.want[same:])
}
