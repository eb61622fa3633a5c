package record

// A Survey is what [Decoder.Validate] learns from a batch's records.
type Survey struct {
	// MinTimestamp and MaxTimestamp span the records that have a timestamp, and
	// are [NoTimestamp] if none has. They come from the records themselves,
	// whatever the header says of the latest or of LogAppendTime.
	MinTimestamp, MaxTimestamp int64
	// Keyless reports a record with a null key, which a compacted log refuses.
	Keyless bool
}

// Validate checks a client's batch as a Kafka leader does: its header obeys the
// rules for a producer, every record parses, and their offsets count up from
// zero. It does not check the CRC, and leaves the decoder without a batch.
func (d *Decoder) Validate(b Batch) (Survey, error) {
	s, err := d.survey(b)
	d.forget()
	return s, err
}

func (d *Decoder) survey(b Batch) (Survey, error) {
	if err := checkClientHeader(b); err != nil {
		return Survey{}, err
	}
	if err := d.reset(b, false); err != nil {
		return Survey{}, err
	}
	d.baseTimestamp, d.ownTime = b.BaseTimestamp(), -1

	earliest, latest, keyless := int64(NoTimestamp), int64(NoTimestamp), false
	for want := int64(0); ; want++ {
		v := d.Next()
		if v == nil {
			break
		}
		if v.Offset != want {
			return Survey{}, invalidf("record %d has the offset delta %d", want, v.Offset)
		}
		keyless = keyless || v.Key == nil
		switch {
		case v.Timestamp == NoTimestamp:
		case earliest == NoTimestamp:
			earliest, latest = v.Timestamp, v.Timestamp
		default:
			earliest, latest = min(earliest, v.Timestamp), max(latest, v.Timestamp)
		}
	}
	if d.err != nil {
		return Survey{}, d.err
	}
	return Survey{MinTimestamp: earliest, MaxTimestamp: latest, Keyless: keyless}, nil
}

func checkClientHeader(b Batch) error {
	switch {
	case !b.isWhole():
		return b.framingError()
	case b.isLegacy():
		return invalidf("magic %d can be read but not appended", b.Magic())
	case b.BaseOffset() != 0:
		return invalidf("base offset is %d, not 0", b.BaseOffset())
	case b.Count() <= 0:
		return invalidf("record count is %d", b.Count())
	case int64(b.Count()) != b.LastOffset()+1:
		return invalidf("%d records do not match the last offset delta %d", b.Count(), b.LastOffset())
	case b.IsControl():
		return invalidf("a client may not write control records")
	case b.Codec() > Zstd:
		return unknownCodec(b.Codec())
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return invalidf("producer %d has the negative sequence %d", b.ProducerID(), b.BaseSequence())
	case b.IsTransactional() && b.ProducerID() < 0:
		return errNoProducer
	}
	return nil
}
