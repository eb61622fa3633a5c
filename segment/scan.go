package segment

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"path/filepath"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/record"
)

// Rules say what is known of a file's batches from outside it. They let a scan
// check the header fields that the CRC leaves out. Start from [NoRules].
type Rules struct {
	// Next is the base of the following segment, which no batch may reach.
	Next int64
	// GapsBelow is the highest offset at which a batch may begin after a gap.
	GapsBelow int64
	// Durable is where a crash may have begun to tear the file. A scan looks
	// for intact batches after damage below it, and stops at any other.
	Durable int64
	// MinEpoch and MaxEpoch span the leader epochs below Durable.
	MinEpoch, MaxEpoch int32
}

// NoRules returns the rules for a file of which nothing is known.
func NoRules() Rules {
	return Rules{Next: math.MaxInt64, GapsBelow: math.MaxInt64, Durable: math.MaxInt64, MinEpoch: -1, MaxEpoch: math.MaxInt32}
}

// Rules returns the rules that the summarised batches obey.
func (s *Summary) Rules() Rules {
	rules := NoRules()
	rules.Next, rules.MinEpoch, rules.MaxEpoch = s.End, s.MinEpoch, s.MaxEpoch
	if !s.gaps {
		rules.GapsBelow = s.Base
	}
	return rules
}

// A Piece is a stretch of a data file: an intact batch, or damage.
type Piece struct {
	Position int64
	Batch    record.Batch // valid until the next piece
	Damage   *CorruptionError
}

// Scan shows visit each piece of a data file in order, until it returns false.
// After damage it goes on at batches whose offsets and lengths chain, so a
// batch inside a record's value is not taken for one. Zeros at the end of the
// file are no piece.
func Scan(ctx context.Context, path string, visit func(Piece) bool) error {
	file, err := vfs.For(path).Open(path, vfs.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	base, suffix, _ := layout.Parse(filepath.Base(path))
	if strings.Contains(suffix, ".checkpoint") {
		base = 0 // KRaft names a snapshot after its end in the log, and counts its batches from 0
	}
	return newScanner(ctx, path, file, info.Size, base, NoRules()).whole(0, visit)
}

// A scanner checks every byte of a file that nothing vouches for.
type scanner struct {
	window
	path  string
	rules Rules

	position int64
	next     int64  // the offset after the last intact batch
	reason   string // why no intact batch is at position
	runs     []run  // where to go on after damage, once searched for
	searched bool
	doubted  int64 // the position of a batch at which not to go on, or 0
}

func newScanner(ctx context.Context, path string, source io.ReaderAt, size, base int64, rules Rules) *scanner {
	return &scanner{window: window{ctx: ctx, source: source, size: size}, path: path, rules: rules, next: base}
}

// whole scans a finished file, whose batches should reach end.
func (s *scanner) whole(end int64, visit func(Piece) bool) error {
	stopped := false
	err := s.run(math.MaxInt64, func(p Piece) bool {
		stopped = !visit(p)
		return !stopped
	})
	if err != nil || stopped {
		return err
	}
	rest, err := s.rest()
	if err == nil && (rest.Length > 0 || s.next < end) {
		if s.next < end { // the zeros at the end may then be a batch's
			rest.Length, rest.EndOffset = s.size-s.position, end
		}
		visit(Piece{Position: rest.Position, Damage: rest})
	}
	return err
}

// run visits pieces until it has reached the offset until, or no intact batch
// follows. Damage at the end is left to rest.
func (s *scanner) run(until int64, visit func(Piece) bool) error {
	for s.reason = ""; s.position < s.size && s.next < until; {
		piece := Piece{Position: s.position}
		var err error
		if piece.Batch, s.reason, err = s.examine(); err != nil {
			return err
		}
		if s.reason == "" {
			s.position, s.next = s.position+int64(len(piece.Batch)), piece.Batch.LastOffset()+1
		} else if s.next < s.rules.Durable {
			piece.Damage, err = s.passDamage()
		}
		if piece.Batch == nil && piece.Damage == nil || !visit(piece) {
			return err
		}
	}
	return nil
}

// examine returns the batch at position, or why it cannot be the next one.
func (s *scanner) examine() (b record.Batch, reason string, err error) {
	b, reason, err = s.intactAt(s.position)
	if b == nil {
		return nil, reason, err
	}
	base, last, epoch := b.BaseOffset(), b.LastOffset(), b.LeaderEpoch()
	switch {
	case base < s.next || base > max(s.next, s.rules.GapsBelow):
		return nil, fmt.Sprintf("the batch claims offset %d", base), nil
	case last < base || last >= s.rules.Next:
		return nil, fmt.Sprintf("the batch claims offsets %d to %d, beyond its segment", base, last), nil
	case base < s.rules.Durable && (epoch < s.rules.MinEpoch || epoch > s.rules.MaxEpoch):
		return nil, fmt.Sprintf("the batch claims leader epoch %d", epoch), nil
	case base == s.next:
		return b, "", nil
	}
	// A gap is false if the next batch begins inside it.
	size := int64(len(b))
	following, _, err := s.headerAt(s.position + size)
	if err != nil {
		return nil, "", err
	}
	if following != nil && following.BaseOffset() <= last && following.BaseOffset() > s.next+last-base {
		return nil, fmt.Sprintf("the batch claims offset %d, beyond the next batch", base), s.doubt(s.position+size, following)
	}
	data, err := s.at(s.position, size)
	if err != nil {
		return nil, "", err
	}
	return data[:size:size], "", nil
}

// doubt notes the second of two batches that are out of order, since it may be
// the one whose offset has changed. It is not if its successor follows on.
func (s *scanner) doubt(position int64, header record.Batch) error {
	end := header.LastOffset() + 1
	successor, _, err := s.headerAt(position + header.Size())
	if successor == nil && end != s.rules.Next || successor != nil && successor.BaseOffset() != end {
		s.doubted = position
	}
	return err
}

// headerAt returns bytes that start with the header of a batch which fits the
// file, or why there is none.
func (s *scanner) headerAt(position int64) (header record.Batch, reason string, err error) {
	left := s.size - position
	if left < record.PrefixSize {
		return nil, "the file ends inside a batch", nil
	}
	data, err := s.at(position, min(left, record.HeaderSize))
	if errors.Is(err, errCutShort) {
		return nil, err.Error(), nil
	}
	if err != nil {
		return nil, "", err
	}
	size, err := record.SizeOf(data)
	if err != nil {
		return nil, reasonOf(err), nil
	}
	if size > left {
		return nil, fmt.Sprintf("the batch claims %d bytes, and the file has %d", size, left), nil
	}
	return data, "", nil
}

// intactAt returns the batch at a position if its CRC matches, or why not.
func (s *scanner) intactAt(position int64) (b record.Batch, reason string, err error) {
	b, reason, err = s.headerAt(position)
	if b == nil {
		return nil, reason, err
	}
	size := b.Size()
	if size > int64(len(b)) {
		if size > trustedLength {
			if matches, err := s.streamCRC(position, b); !matches {
				return nil, fmt.Sprintf("the CRC does not match the %d bytes that the batch claims", size), err
			}
		}
		b, err = s.at(position, size)
		if errors.Is(err, errCutShort) {
			return nil, err.Error(), nil
		} else if err != nil {
			return nil, "", err
		}
	}
	b = b[:size:size]
	if err := b.CheckCRC(); err != nil {
		return nil, reasonOf(err), nil
	}
	return b, "", nil
}

// trustedLength is the most that is allocated on the word of a length field.
const trustedLength = 4 << 20

func (s *scanner) streamCRC(position int64, header record.Batch) (matches bool, err error) {
	table, covered := crc32.MakeTable(crc32.Castagnoli), int64(uncheckedSize)
	if header.Magic() < 2 {
		table, covered = crc32.IEEETable, record.PrefixSize-1
	}
	sum := crc32.New(table)
	_, err = io.Copy(sum, io.NewSectionReader(s.source, position+covered, header.Size()-covered))
	return err == nil && sum.Sum32() == header.CRC(), err
}

// rest describes what follows the last intact batch. Its length leaves out
// trailing zeros, and so is 0 for reserved space.
func (s *scanner) rest() (*CorruptionError, error) {
	end, err := s.dataEnd()
	rest := &CorruptionError{
		Path: s.path, Position: s.position, Length: end - s.position,
		Offset: s.next, EndOffset: -1, Reason: s.reason,
	}
	if rest.Length == 0 {
		rest.Reason = "the batches from here on are missing"
	}
	return rest, err
}

var zeros [64 << 10]byte

// dataEnd returns where the zeros at the end of the file begin, or position.
func (s *scanner) dataEnd() (int64, error) {
	for end := s.size; end > s.position; {
		n := min(end-s.position, int64(len(zeros)))
		end -= n
		s.readAhead = 0
		data, err := s.at(end, n)
		if errors.Is(err, errCutShort) {
			continue // its writer has given the reserved space back
		}
		if err != nil {
			return s.position, err
		}
		if string(data[:n]) != string(zeros[:n]) {
			for data[n-1] == 0 {
				n--
			}
			return end + n, nil
		}
	}
	return s.position, nil
}

func reasonOf(err error) string {
	return strings.TrimPrefix(err.Error(), record.ErrCorrupt.Error()+": ")
}
