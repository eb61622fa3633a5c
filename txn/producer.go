package txn

import "math"

// FirstLocalID is the lowest producer id of a local transaction, one with no
// coordinator, whose id is FirstLocalID plus its first offset. Such an id is
// used once, so its producer is forgotten when its marker is applied.
const FirstLocalID = 1 << 62

const (
	// none is Kafka's absent offset, epoch, sequence or timestamp.
	none = -1

	// windowSize is how many batches a Kafka client may have in flight, and so
	// how far back a retry can reach.
	windowSize = 5
)

// Producer is a copy of what is known about one producer id.
type Producer struct {
	ID    int64
	Epoch int16
	// LastSequence and LastOffset end the last data batch of this epoch. They
	// are -1 when there is none.
	LastSequence int32
	LastOffset   int64
	// LastTimestamp is that of the last batch or marker, in milliseconds.
	LastTimestamp int64
	// CoordinatorEpoch is that of the last marker, or -1.
	CoordinatorEpoch int32
	// TxnFirstOffset is where the open transaction starts, or -1.
	TxnFirstOffset int64
}

// entry is a producer's place in the table and in the list of open
// transactions. It fits three cache lines, and all that a check needs but the window is
// in the first.
type entry struct {
	id             int64
	chain          *entry // next in the same bucket, or next spare
	earlier, later *entry // neighbours while a transaction is open
	status
	window [windowSize]written // a ring
	// appendedAt is when its last batch was appended, or 0. A rollback leaves it,
	// which only keeps the producer for longer.
	appendedAt int64
}

// status is the part of an entry that any batch may change.
type status struct {
	txnFirstOffset   int64
	lastTimestamp    int64
	lastSequence     int32
	coordinatorEpoch int32
	epoch            int16
	nextSlot         uint8 // where in the window the next batch goes
	filled           uint8 // how many slots before nextSlot are in use
}

// written is what it takes to recognise and answer the retry of a data batch.
type written struct {
	lastOffset   int64
	timestamp    int64
	lastSequence int32
	offsetDelta  int32
}

// unknown is the status of a producer that has written nothing.
var unknown = status{
	txnFirstOffset:   none,
	lastTimestamp:    none,
	lastSequence:     none,
	coordinatorEpoch: none,
	epoch:            none,
}

func (s *status) inTxn() bool { return s.txnFirstOffset != none }

// nextSequence is where the next batch of the given epoch must start.
func (s *status) nextSequence(epoch int16) int32 {
	if epoch != s.epoch {
		return 0
	}
	return (s.lastSequence + 1) & math.MaxInt32
}

// setEpoch empties the window if the epoch changes, since sequences restart.
func (s *status) setEpoch(epoch int16) {
	if epoch != s.epoch {
		s.epoch, s.lastSequence, s.filled = epoch, none, 0
	}
}

// remember puts w in the window, over the oldest batch if it is full.
func (e *entry) remember(w written) {
	e.window[e.nextSlot] = w
	e.nextSlot = (e.nextSlot + 1) % windowSize
	e.filled = min(e.filled+1, windowSize)
	e.lastSequence, e.lastTimestamp = w.lastSequence, w.timestamp
}

// recent returns the batch that came age batches before the last one, for an
// age below e.filled.
func (e *entry) recent(age uint8) written {
	return e.window[(e.nextSlot+windowSize-1-age)%windowSize]
}

// lastWritten returns the last data batch, or Kafka's values for its absence.
func (e *entry) lastWritten() written {
	if e.filled == 0 {
		return written{lastOffset: none, timestamp: none, lastSequence: none}
	}
	return e.recent(0)
}

func (e *entry) producer() Producer {
	return Producer{
		ID:               e.id,
		Epoch:            e.epoch,
		LastSequence:     e.lastSequence,
		LastOffset:       e.lastWritten().lastOffset,
		LastTimestamp:    e.lastTimestamp,
		CoordinatorEpoch: e.coordinatorEpoch,
		TxnFirstOffset:   e.txnFirstOffset,
	}
}
