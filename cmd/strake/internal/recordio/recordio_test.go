package recordio

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
)

var jsonFormat = Format{JSON: true}

func readAll(in io.Reader, format Format) (records []record.Record, err error) {
	for r := NewReader(in, format, 1<<20); ; {
		next, err := r.Read()
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return records, err
		}
		records = append(records, next)
	}
}

func TestLinesAsPeopleHaveThem(t *testing.T) {
	long := strings.Repeat("x", 200<<10)
	for name, c := range map[string]struct {
		input string
		want  []string
	}{
		"nothing":           {"", nil},
		"only a mark":       {"\uFEFF", nil},
		"CRLF":              {"a\r\nb\r\n", []string{"a", "b"}},
		"no final newline":  {"a\nb", []string{"a", "b"}},
		"byte-order mark":   {"\uFEFFa\n\uFEFFb\n", []string{"a", "\uFEFFb"}},
		"empty lines":       {"\n\r\n a \n", []string{"", "", " a "}},
		"CR inside a line":  {"a\rb\n", []string{"a\rb"}},
		"not UTF-8":         {"caf\xe9\x00\n日本\n", []string{"caf\xe9\x00", "日本"}},
		"beyond the buffer": {long + "\r\na", []string{long, "a"}},
	} {
		records, err := readAll(iotest.HalfReader(strings.NewReader(c.input)), Format{})
		require.NoError(t, err, name)
		var want []record.Record
		for _, value := range c.want {
			want = append(want, record.Record{Value: []byte(value)})
		}
		assert.Equal(t, want, records, name)
	}
}

func TestBlankLinesAreSkippedWhereLinesHaveKeys(t *testing.T) {
	want := []record.Record{
		{Key: []byte("a"), Value: []byte("1")}, {Key: []byte{}, Value: []byte{}}, {Value: []byte(" bare ")},
	}
	for _, separator := range []string{":", "\t"} {
		for _, input := range []string{
			"a:1\n:\n bare \n\n\n", "a:1\r\n:\r\n bare \r\n\r\n", "\uFEFF\na:1\n\n\r\n:\n  \n bare \n ",
		} {
			input = strings.ReplaceAll(input, ":", separator)
			records, err := readAll(strings.NewReader(input), Format{KeySeparator: separator})
			require.NoError(t, err, "%q", input)
			assert.Equal(t, want, records, "%q", input)
		}
	}
}

func TestAFailedInputYieldsNoPartOfALine(t *testing.T) {
	records, err := readAll(io.MultiReader(strings.NewReader("whole\npar"), iotest.ErrReader(io.ErrClosedPipe)), Format{})
	assert.ErrorIs(t, err, io.ErrClosedPipe)
	assert.Equal(t, []record.Record{{Value: []byte("whole")}}, records)
}

func TestWideTextIsRefused(t *testing.T) {
	for _, input := range []string{"\xff\xfea\x00\n\x00", "\xfe\xff\x00a", "a\x00b\x00\n\x00", "\x00a\x00\n", "\x00\x00\xfe\xff\x00\x00\x00a"} {
		for _, format := range []Format{{}, jsonFormat} {
			_, err := readAll(strings.NewReader(input), format)
			assert.ErrorContains(t, err, "line 1: the input is UTF-16", "%q", input)
		}
	}
}

func TestLinesThatEndInCRAloneAreRefused(t *testing.T) {
	for _, format := range []Format{{}, jsonFormat} {
		_, err := readAll(strings.NewReader("{}\r{}\r"), format)
		assert.ErrorContains(t, err, "line 1: the lines end in CR alone")
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte("x"), len(p))), nil }

func TestALineWithoutEndIsRefused(t *testing.T) {
	for _, format := range []Format{{}, jsonFormat} {
		_, err := readAll(endless{}, format)
		assert.ErrorIs(t, err, ErrTooLong)
	}
}

func TestJSONSpellings(t *testing.T) {
	at := time.UnixMilli(1700000000000)
	for line, want := range map[string]record.Record{
		`{}`: {},
		`{ "value" : "" , "key" : null, "headers": null }`: {Value: []byte{}},
		"\uFEFF" + `{"value":"\ud83d\ude00"}`:              {Value: []byte("😀")},
		`{"key_base64":"","value_base64":"/w"}`:            {Key: []byte{}, Value: []byte{0xff}},
		`{"value":null,"value_base64":"/w=="}`:             {Value: []byte{0xff}},
		`{"offset":7,"timestamp":1700000000000}`:           {Timestamp: at},
		`{"timestamp":"1700000000000"}`:                    {Timestamp: at},
		`{"timestamp":"2023-11-14T23:13:20+01:00"}`:        {Timestamp: at},
		`{"timestamp":-1}`:                                 {Timestamp: time.UnixMilli(-1)},
		`{"headers":[{"key_base64":"aA=="}]}`:              {Headers: []record.Header{{Key: "h"}}},
	} {
		records, err := readAll(strings.NewReader(" \r\n"+line+" \r\n\n"), jsonFormat)
		require.NoError(t, err, line)
		assert.Equal(t, []record.Record{want}, records, line)
	}
}

func TestBadJSONNamesItsLineAndCause(t *testing.T) {
	for line, cause := range map[string]string{
		`text`:                                "not a JSON object",
		`null`:                                "not a JSON object",
		`[{}]`:                                "not a JSON object",
		`{`:                                   "does not end on this line",
		`{"value":"a"} {}`:                    "bad JSON at byte 15",
		`{"value":"\ud83d."}`:                 "bad JSON",
		`{"Value":"a"}`:                       `unknown field "Value"`,
		`{"value":"a","value":"b"}`:           `field "value" is given twice`,
		`{"value":{"a":1}}`:                   "value must be a string or null",
		`{"key":7}`:                           "key must be a string or null",
		"{\"value\":\"caf\xe9\"}":             "not UTF-8",
		`{"value":"","value_base64":""}`:      "both given",
		`{"key_base64":"*"}`:                  "key_base64: illegal",
		`{"timestamp":-2}`:                    "before 1970",
		`{"timestamp":1.5}`:                   "timestamp 1.5: want milliseconds",
		`{"timestamp":"2023-11-14"}`:          "with a zone",
		`{"headers":{"h":"v"}}`:               "headers must be a list",
		`{"headers":[{"name":"h"}]}`:          `unknown field "name"; a header has`,
		`{"headers":[{"value":"v"}]}`:         "header 1: it needs a key",
		`{"headers":[{"key_base64":"/w=="}]}`: "in UTF-8",
	} {
		records, err := readAll(strings.NewReader("{}\n\n"+line+"\n{}\n"), jsonFormat)
		assert.Len(t, records, 1, line)
		assert.ErrorContains(t, err, "line 3: ", line)
		assert.ErrorContains(t, err, cause, line)
	}
}

// FuzzJSONInput checks that what is accepted can be stored, and survives being
// printed and read again.
func FuzzJSONInput(f *testing.F) {
	f.Add([]byte(`{"offset":0,"timestamp":1700000000000,"key":"k","value":"v","headers":[{"key":"h","value":null}]}`))
	f.Add([]byte("\uFEFF{\"key_base64\":\"gA==\",\"value\":\"\\u0000\\n\"}\r\n\n{\"timestamp\":\"2023-11-14T22:13:20Z\"}"))
	f.Add([]byte(`{"timestamp":-1,"value":"","headers":[{"key":"","value_base64":"/w"}]}`))
	f.Fuzz(func(t *testing.T, input []byte) {
		records, err := readAll(bytes.NewReader(input), jsonFormat)
		if err != nil {
			require.ErrorAs(t, err, new(*LineError))
		}
		for _, r := range records {
			_, err := record.AppendBatch(nil, record.Encoding{}, r)
			require.NoError(t, err)
			if r.Timestamp.IsZero() {
				r.Timestamp = time.UnixMilli(1)
			}
			line := jsonFormat.Append(nil, r)
			require.True(t, json.Valid(line))
			again, err := readAll(bytes.NewReader(line), jsonFormat)
			require.NoError(t, err)
			require.Equal(t, []record.Record{r}, again)
		}
	})
}
