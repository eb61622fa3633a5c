package mirror

import (
	"context"
	"maps"
	"slices"

	"github.com/strake/strake/broker/internal/peer"
)

// align brings the copy's settings into line with the source's, or says where they
// differ. It changes only a value that a mirror gave, so never one of a topic that
// somebody else made, or one that somebody has set since.
func (s *session) align(ctx context.Context) error {
	var source, actual settings
	err := s.at(ctx, s.source, func(ctx context.Context) (err error) {
		source, err = describeSettings(ctx, s.source, s.Topic)
		return err
	})
	if err != nil {
		return err
	}
	err = s.at(ctx, s.destination, func(ctx context.Context) (err error) {
		actual, err = describeSettings(ctx, s.destination, s.Topic)
		if err != nil {
			return err
		}
		return s.alter(ctx, actual, s.compare(actual, source.forCopy()))
	})
	if err != nil {
		return err
	}
	s.copies.limit = actual.batchLimit()
	return s.saveState(ctx)
}

// compare returns the changes that the mirror may make, and warns of the rest.
func (s *session) compare(actual, needed settings) settings {
	given := s.state.Settings
	changes := make(settings)
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		value, known := actual[name]
		previous, wasGiven := given[name]
		ours := wasGiven && previous == value
		switch {
		case !known:
		case value == needed[name]:
			if wasGiven {
				given[name] = value
			}
		case slices.Contains(ceilings, name) && actual.number(name) > needed.number(name):
			if ours && name != segmentBytes {
				s.warnOnce("the copy keeps a higher limit than the source's", "setting", name, "copy", value, "source", needed[name])
			}
		case ours:
			changes[name] = needed[name]
		default:
			s.warnOnce("the copy has a setting of its own, and may drop or refuse what the source keeps", "setting", name, "copy", value, "needed", needed[name])
		}
	}
	return changes
}

// alter makes changes, and notes them in actual. Records are still copied if the
// destination does not allow that.
func (s *session) alter(ctx context.Context, actual, changes settings) error {
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		value := changes[name]
		// One at a time, so that a value which is refused does not hold up the others.
		err := alterSettings(ctx, s.destination, s.Topic, settings{name: value})
		switch {
		case err == nil:
			s.Logger.Info("the copy follows the source's setting", "topic", s.Topic, "setting", name, "from", actual[name], "to", value)
			actual[name], s.state.Settings[name] = value, value
			s.altered = true
		case peer.Transient(err) || ctx.Err() != nil:
			return err
		default:
			s.warnOnce("the copy cannot follow the source's setting", "setting", name, "copy", actual[name], "needed", value, "error", err)
		}
	}
	return nil
}
