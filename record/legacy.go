package record

// Magic 0 and 1 store one message to an entry. A compressed entry is a wrapper,
// whose value is a run of uncompressed entries.
const (
	legacyCRCAt       = 12
	legacyFlagsAt     = 17
	legacyTimestampAt = 18 // magic 1 only
)

func (d *Decoder) resetLegacy(b Batch, retain bool) error {
	d.legacy, d.records = true, b
	d.baseOffset, d.baseTimestamp, d.ownTime = 0, 0, -1
	if b.Codec() == None {
		return nil
	}
	_, value, ok := legacyFields(b)
	if !ok {
		return d.fail(errLegacyFields)
	}
	if err := d.decompress(b, value, retain); err != nil {
		return err
	}
	last, err := lastInnerOffset(d.records, b.Magic())
	if err != nil {
		return d.fail(err)
	}
	// Magic 1 numbers inner entries relatively, and the wrapper has the last one's
	// offset. Some producers left the wrapper's at zero.
	if b.Magic() == 1 && b.BaseOffset() != 0 {
		if b.BaseOffset() < last {
			return d.fail(invalidf("wrapper's offset %d is below its last inner offset %d", b.BaseOffset(), last))
		}
		d.baseOffset = b.BaseOffset() - last
	}
	if b.IsLogAppendTime() {
		d.baseTimestamp, d.ownTime = b.MaxTimestamp(), 0
	}
	return nil
}

// lastInnerOffset also checks the framing of a wrapper's entries. Their own
// CRCs are left alone, because the wrapper's covers them.
func lastInnerOffset(entries []byte, magic int8) (int64, error) {
	for {
		entry, rest, err := Split(entries)
		switch {
		case err != nil:
			return 0, invalidf("inside the wrapper: %v", err)
		case entry.Magic() != magic:
			return 0, invalidf("message of magic %d inside a wrapper of magic %d", entry.Magic(), magic)
		case entry.Codec() != None:
			return 0, invalidf("compressed message inside a wrapper")
		case len(rest) == 0:
			return entry.BaseOffset(), nil
		}
		entries = rest
	}
}

var errLegacyFields = invalidf("message's key and value do not match its size")

func (d *Decoder) nextLegacy() *View {
	entry, _, err := Split(d.records[d.at:])
	if err != nil {
		_ = d.fail(err)
		return nil
	}
	key, value, ok := legacyFields(entry)
	if !ok {
		_ = d.fail(errLegacyFields)
		return nil
	}
	d.at += len(entry)
	d.view = View{
		Offset:    d.baseOffset + entry.BaseOffset(),
		Timestamp: d.baseTimestamp + entry.MaxTimestamp()&d.ownTime,
		Key:       key,
		Value:     value,
	}
	return &d.view
}

func legacyFields(entry Batch) (key, value []byte, ok bool) {
	at := legacyTimestampAt
	if entry.Magic() == 1 {
		at += 8
	}
	key, at = legacyField(entry, at)
	value, at = legacyField(entry, at)
	return key, value, at == len(entry)
}

// legacyField reads a field with a 32-bit length, and fails as varint does.
func legacyField(b []byte, at int) (data []byte, next int) {
	if at < 0 || len(b)-at < 4 {
		return nil, -1
	}
	return field(b, at+4, int64(int32(be.Uint32(b[at:]))))
}
