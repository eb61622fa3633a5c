package wire

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// skimProduce refuses a Produce request with too many entries, before any is allocated.
// Package kmsg holds each count against the bytes that are left, which is enough for the
// other requests, since they are small.
func skimProduce(in kbin.Reader, req *kmsg.ProduceRequest) error {
	s := skimmer{in: in, flexible: req.IsFlexible()}
	if req.Version >= 3 {
		s.skipString() // transactional id
	}
	s.in.Span(6) // acks and timeout
	for topics := s.arrayLen(); topics > 0 && s.going(); topics-- {
		if req.Version >= 13 {
			s.in.Span(16) // topic id
		} else {
			s.skipString()
		}
		for partitions := s.arrayLen(); partitions > 0 && s.going(); partitions-- {
			s.in.Int32()
			s.skipBytes()
			s.skipTags()
		}
		s.skipTags()
	}
	s.skipTags()
	if s.entries > MaxProduceEntries {
		return fmt.Errorf("%w: the limit for Produce is %d topics, partitions and tagged fields", ErrTooLarge, MaxProduceEntries)
	}
	if !s.in.Ok() {
		return malformed(req)
	}
	return nil
}

// A skimmer walks over a request, and counts the entries that it declares.
type skimmer struct {
	in       kbin.Reader
	flexible bool
	entries  int64
}

func (s *skimmer) going() bool { return s.in.Ok() && s.entries <= MaxProduceEntries }

func (s *skimmer) arrayLen() (n int32) {
	if s.flexible {
		n = s.in.CompactArrayLen()
	} else {
		n = s.in.ArrayLen()
	}
	s.entries += int64(max(n, 0))
	return n
}

func (s *skimmer) skipString() {
	if !s.flexible {
		s.in.Span(max(int(s.in.Int16()), 0))
		return
	}
	// Kafka has this limit too. A topic's name is looked up for each of its partitions.
	if len(s.in.CompactNullableBytes()) > math.MaxInt16 {
		s.in.Span(-1) // which fails the reader
	}
}

func (s *skimmer) skipBytes() {
	if s.flexible {
		s.in.CompactNullableBytes()
	} else {
		s.in.NullableBytes()
	}
}

func (s *skimmer) skipTags() {
	if !s.flexible {
		return
	}
	for tags := s.in.Uvarint(); tags > 0 && s.going(); tags-- {
		s.entries++
		s.in.Uvarint() // its key
		s.in.Span(int(s.in.Uvarint()))
	}
}
