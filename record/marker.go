package record

// A Marker ends a producer's transaction.
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	CoordinatorEpoch int32
	// Commit is false for an abort.
	Commit bool
}

// A control record's key is a version and a type, and a marker's value a
// version and the coordinator's epoch. Later versions may add to either.
const (
	controlKeySize  = 2 + 2
	markerValueSize = 2 + 4
	controlAbort    = 0
	controlCommit   = 1

	// markerRecordSize adds six bytes: attributes, two deltas and three lengths.
	markerRecordSize = 6 + controlKeySize + markerValueSize
	markerBatchSize  = HeaderSize + 1 + markerRecordSize
)

// AppendMarker appends m to dst as a control batch of 78 bytes, with base
// offset 0, leader epoch -1 and a timestamp in milliseconds.
func AppendMarker(dst []byte, m Marker, timestamp int64) []byte {
	var key [controlKeySize]byte
	var value [markerValueSize]byte
	if m.Commit {
		be.PutUint16(key[2:], controlCommit)
	}
	be.PutUint32(value[2:], uint32(m.CoordinatorEpoch))

	var blank [markerBatchSize]byte
	dst = append(dst, blank[:]...)
	b := dst[len(dst)-markerBatchSize:]
	putRecord(b, HeaderSize, markerRecordSize, 0, 0, key[:], value[:])
	h := header{
		baseTimestamp: timestamp,
		maxTimestamp:  timestamp,
		producer:      Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch, Sequence: -1},
		leaderEpoch:   -1,
		count:         1,
		flags:         flagTransactional | flagControl,
	}
	h.write(b)
	return dst
}

// Marker returns the transaction marker in b. There is none in a data batch, in
// a control batch that compaction emptied, or in one of KRaft's. A control batch
// must be whole.
func (b Batch) Marker() (m Marker, ok bool, err error) {
	if !b.IsControl() {
		return Marker{}, false, nil
	}
	var d Decoder
	if err := d.Reset(b); err != nil {
		return Marker{}, false, err
	}
	v := d.Next()
	if v == nil {
		return Marker{}, false, d.Err()
	}
	if !isVersioned(v.Key, controlKeySize) {
		return Marker{}, false, invalidf("malformed control key")
	}
	kind := be.Uint16(v.Key[2:])
	if kind != controlAbort && kind != controlCommit {
		return Marker{}, false, nil
	}
	if !isVersioned(v.Value, markerValueSize) {
		return Marker{}, false, invalidf("malformed transaction marker")
	}
	return Marker{
		ProducerID:       b.ProducerID(),
		ProducerEpoch:    b.ProducerEpoch(),
		CoordinatorEpoch: int32(be.Uint32(v.Value[2:])),
		Commit:           kind == controlCommit,
	}, true, nil
}

// isVersioned reports whether data has size bytes or more, and begins with a
// version that is not negative.
func isVersioned(data []byte, size int) bool {
	return len(data) >= size && int16(be.Uint16(data)) >= 0
}
