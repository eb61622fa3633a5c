package kafkastate

import (
	"encoding/base64"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/strake/strake/record"
)

// AppendJSON appends a record of the topic as one JSON object, whose key and value are
// as Kafka's own tools print them. What cannot be decoded is there as bytes, beside
// the reason, and then decoded is false.
func (t *Topic) AppendJSON(dst []byte, r record.Record) (_ []byte, decoded bool) {
	e, err := t.decode(r.Key, r.Value)
	key, value := raw("key", r.Key), raw("value", r.Value)
	if e.key != nil {
		key = member{"key", object{{"type", int64(e.number)}, {"name", e.name}, {"data", e.key}}}
	}
	if e.value != nil {
		value = member{"value", object{{"version", int64(e.version)}, {"data", e.value}}}
	}
	line := object{{"offset", r.Offset}, {"timestamp", r.Timestamp.UnixMilli()}, key, value}
	if err != nil {
		line = append(line, member{"error", err.Error()})
	}
	return appendValue(dst, line), err == nil
}

func raw(name string, data []byte) member {
	if data == nil {
		return member{name, nil}
	}
	return member{name + "_base64", data}
}

func appendValue(dst []byte, value any) []byte {
	switch value := value.(type) {
	case int64:
		return strconv.AppendInt(dst, value, 10)
	case string:
		return appendString(dst, value)
	case []byte:
		return appendString(dst, base64.StdEncoding.EncodeToString(value))
	case [16]byte:
		return appendString(dst, base64.RawURLEncoding.EncodeToString(value[:]))
	case []any:
		dst = append(dst, '[')
		for i, element := range value {
			dst = appendValue(appendComma(dst, i), element)
		}
		return append(dst, ']')
	case object:
		dst = append(dst, '{')
		for i, m := range value {
			dst = appendString(appendComma(dst, i), m.name)
			dst = appendValue(append(dst, ':'), m.value)
		}
		return append(dst, '}')
	}
	return append(dst, "null"...)
}

func appendComma(dst []byte, index int) []byte {
	if index == 0 {
		return dst
	}
	return append(dst, ',')
}

func appendString(dst []byte, s string) []byte {
	dst, _ = jsontext.AppendQuote(dst, s) // the decoder has checked that it is UTF-8
	return dst
}
