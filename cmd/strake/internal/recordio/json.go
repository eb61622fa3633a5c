package recordio

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/strake/strake/record"
)

// jsonPair is a key and a value, of a record or of a header. Unlike encoding/json,
// the decoder refuses repeated names and broken Unicode, which would lose data.
type jsonPair struct {
	Key         *string `json:"key"`
	KeyBase64   *string `json:"key_base64"`
	Value       *string `json:"value"`
	ValueBase64 *string `json:"value_base64"`
}

type jsonRecord struct {
	jsonPair
	Offset    int64          `json:"offset"`
	Timestamp jsontext.Value `json:"timestamp"`
	Headers   []jsonPair     `json:"headers"`
}

func parseJSON(line []byte) (r record.Record, err error) {
	switch jsontext.Value(line).Kind() {
	case '{':
	case '[':
		return r, errors.New("a list, not a JSON object; jq -c '.[]' puts each of its objects on a line")
	default:
		return r, errors.New(`not a JSON object; each line must be one, such as {"key":"k","value":"v"}`)
	}
	var parsed jsonRecord
	if err := json.Unmarshal(line, &parsed, json.RejectUnknownMembers(true)); err != nil {
		return r, explainJSON(line, err)
	}
	if r.Key, r.Value, err = parsed.bytes(); err != nil {
		return r, err
	}
	if r.Timestamp, err = parseTimestamp(parsed.Timestamp); err != nil {
		return r, err
	}
	for i, header := range parsed.Headers {
		key, value, err := header.bytes()
		if err == nil && (key == nil || !utf8.Valid(key)) {
			err = errors.New("it needs a key, in UTF-8")
		}
		if err != nil {
			return r, fmt.Errorf("header %d: %w", i+1, err)
		}
		r.Headers = append(r.Headers, record.Header{Key: string(key), Value: value})
	}
	return r, nil
}

// explainJSON words a decoder's error in terms of the line, not of Go's types.
func explainJSON(line []byte, err error) error {
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		switch name := semantic.JSONPointer.LastToken(); {
		case errors.Is(err, json.ErrUnknownName) && semantic.JSONPointer.Parent() != "":
			return fmt.Errorf("unknown field %q; a header has key, value and value_base64", name)
		case errors.Is(err, json.ErrUnknownName):
			return fmt.Errorf("unknown field %q; a record has offset, timestamp, key, key_base64, value, value_base64 and headers"+
				" (--format lines stores each line as it is)", name)
		case name == "offset":
			return errors.New("offset must be a whole number")
		case name == "headers" || semantic.JSONPointer.Parent() == "/headers":
			return errors.New(`headers must be a list, such as [{"key":"h","value":"v"}]`)
		default:
			return fmt.Errorf("%s must be a string or null", name)
		}
	}
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return err
	case !utf8.Valid(line):
		return errors.New("the text is not UTF-8; convert it with iconv, or put such bytes in key_base64 or value_base64")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON object does not end on this line; jq -c puts each on a line of its own")
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("field %q is given twice", syntax.JSONPointer.LastToken())
	}
	return fmt.Errorf("bad JSON at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
}

func (p jsonPair) bytes() (key, value []byte, err error) {
	if key, err = textOrBase64("key", p.Key, p.KeyBase64); err != nil {
		return nil, nil, err
	}
	value, err = textOrBase64("value", p.Value, p.ValueBase64)
	return key, value, err
}

func textOrBase64(name string, text, encoded *string) ([]byte, error) {
	switch {
	case text != nil && encoded != nil:
		return nil, fmt.Errorf("%s and %[1]s_base64 are both given", name)
	case text != nil:
		return append([]byte{}, *text...), nil
	case encoded == nil:
		return nil, nil
	}
	decoded, err := ParseBase64(*encoded)
	if err != nil {
		return nil, fmt.Errorf("%s_base64: %w", name, err)
	}
	return decoded, nil
}

// ParseBase64 reads bytes that are padded or not. They are never nil.
func ParseBase64(text string) ([]byte, error) {
	encoding := base64.StdEncoding
	if len(text)%4 != 0 {
		encoding = base64.RawStdEncoding
	}
	return encoding.AppendDecode([]byte{}, []byte(text))
}

// parseTimestamp returns the zero time, which means now, if there is none.
func parseTimestamp(value jsontext.Value) (time.Time, error) {
	text := string(value)
	if text == "" || text == "null" {
		return time.Time{}, nil
	}
	if unquoted, err := jsontext.AppendUnquote(nil, value); err == nil {
		text = string(unquoted)
	}
	if text == strconv.Itoa(record.NoTimestamp) {
		return time.UnixMilli(record.NoTimestamp), nil
	}
	ms, err := ParseTime(text)
	if err != nil {
		return time.Time{}, fmt.Errorf("timestamp %.40s: %w", value, err)
	}
	return time.UnixMilli(ms), nil
}

// ParseTime returns the Unix milliseconds that text gives, as such or in RFC 3339.
func ParseTime(text string) (int64, error) {
	ms, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		// RFC 3339 allows small letters, and a space for the T.
		t, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), " ", "T", 1))
		if err != nil {
			return 0, errors.New("want milliseconds since 1970, or RFC 3339 with a zone, such as 2024-05-01T12:00:00Z")
		}
		ms = t.UnixMilli()
	}
	if ms < 0 {
		return 0, errors.New("a time cannot lie before 1970")
	}
	return ms, nil
}

func appendJSON(dst []byte, r record.Record) []byte {
	dst = strconv.AppendInt(append(dst, `{"offset":`...), r.Offset, 10)
	dst = strconv.AppendInt(append(dst, `,"timestamp":`...), r.Timestamp.UnixMilli(), 10)
	dst = appendPair(append(dst, ','), r.Key, r.Value)
	dst = append(dst, `,"headers":[`...)
	for i, h := range r.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(appendPair(append(dst, '{'), append([]byte{}, h.Key...), h.Value), '}')
	}
	return append(dst, "]}"...)
}

func appendPair(dst, key, value []byte) []byte {
	return appendField(append(appendField(dst, "key", key), ','), "value", value)
}

func appendField(dst []byte, name string, data []byte) []byte {
	dst = append(append(dst, '"'), name...)
	if data == nil {
		return append(dst, `":null`...)
	}
	if quoted, err := jsontext.AppendQuote(append(dst, `":`...), data); err == nil {
		return quoted
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), data), '"')
}
