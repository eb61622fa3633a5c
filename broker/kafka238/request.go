package kafka238

const requestKey = 5

// A Request asks for the metadata of topics.
type Request struct {
	// Topics is empty for all of them.
	Topics []string
	// Detailed asks for the logs too. Only then are Timestamp and Count sent.
	Detailed bool
	// Timestamp, in Unix milliseconds, leaves out the segments modified after it.
	// As in Kafka's getOffsetsBefore, -1 leaves out none, and -2 all but the oldest.
	Timestamp int64
	// Count is the most segments to list for a log. The newest are kept.
	Count int32
}

// MarshalBinary returns the request's frame.
func (r Request) MarshalBinary() ([]byte, error) {
	e := newEncoder()
	put[int16](e, requestKey)
	putList[int32](e, r.Topics, (*encoder).string)
	if putFlag[int16](e, r.Detailed) {
		put(e, r.Timestamp)
		put(e, r.Count)
	}
	return e.frame()
}

// UnmarshalBinary reads exactly one frame. An error leaves r as it was.
func (r *Request) UnmarshalBinary(frame []byte) error {
	d := newDecoder(frame)
	if key := get[int16](d); key != requestKey {
		d.failf("the request key is %d, not %d", key, requestKey)
	}
	read := Request{Topics: getList[int32](d, (*decoder).string)}
	if read.Detailed = getFlag[int16](d, "detailedMetadata"); read.Detailed {
		read.Timestamp, read.Count = get[int64](d), get[int32](d)
	}
	if err := d.finish(); err != nil {
		return err
	}
	*r = read
	return nil
}
