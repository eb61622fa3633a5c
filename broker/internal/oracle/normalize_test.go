//go:build kafka

package oracle

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/record"
)

// ids gives each id that a broker made up a name that says where it first appeared,
// and so is the same for both brokers. An id that a script made up has an empty name.
type ids map[any]string

// isID reports whether a field holds an id, and not the value that stands for none.
func isID(field string, value any) bool {
	switch value := value.(type) {
	case [16]byte:
		return value != [16]byte{}
	case string:
		return value != "" && (field == "MemberID" || field == "LeaderID" || field == "ClusterID")
	case int64:
		return value >= 0 && field == "ProducerID"
	case int32:
		return value != 0 && field == "SessionID"
	}
	return false
}

// learn names the new ids in a response. Those in a request have no origin.
func (known ids) learn(message any, origin string) {
	known.walk("", reflect.ValueOf(message), origin)
}

func (known ids) walk(field string, v reflect.Value, origin string) {
	switch v = reflect.Indirect(v); {
	case !v.IsValid() || field == "UnknownTags" || v.Type() == reflect.TypeFor[[]byte]():
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if f := v.Type().Field(i); f.IsExported() {
				known.walk(f.Name, v.Field(i), origin)
			}
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			known.walk(field, v.Index(i), origin)
		}
	case isID(field, v.Interface()):
		if _, ok := known[v.Interface()]; ok {
			return
		}
		if origin != "" {
			known[v.Interface()] = "<id " + origin + ">"
		} else if v.Kind() == reflect.String || v.Kind() == reflect.Array {
			// A number that a script made up may be given out later.
			known[v.Interface()] = ""
		}
	}
}

// A tree is a normalized answer or a part of one: a value, or else named parts.
type tree struct {
	value string
	parts map[string]*tree
}

func (t *tree) String() string {
	if t == nil {
		return "has none"
	}
	if t.parts == nil {
		return t.value
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t.parts)) {
		parts = append(parts, strings.TrimPrefix(name, ".")+":"+t.parts[name].String())
	}
	return "{" + strings.Join(parts, " ") + "}"
}

func leaf(format string, args ...any) *tree { return &tree{value: fmt.Sprintf(format, args...)} }

var closedConnection = leaf("closes the connection")

func (r *run) normalize(a *answer) *tree {
	if a.response == nil {
		return closedConnection
	}
	return r.treeOf("", reflect.ValueOf(a.response))
}

func (r *run) treeOf(field string, v reflect.Value) *tree {
	v = reflect.Indirect(v)
	if !v.IsValid() {
		return leaf("null")
	}
	switch value := v.Interface().(type) {
	case kmsg.Tags:
		return leaf("%d", value.Len())
	case []byte:
		if value == nil {
			return leaf("null")
		}
		if field == "RecordBatches" {
			return r.batchesOf(value)
		}
		return leaf("%q", value)
	}
	switch v.Kind() {
	case reflect.Struct:
		t := &tree{parts: map[string]*tree{}}
		for i := range v.NumField() {
			if f := v.Type().Field(i); f.IsExported() && f.Name != "ErrorMessage" {
				t.parts["."+f.Name] = r.treeOf(f.Name, v.Field(i))
			}
		}
		return t
	case reflect.Slice:
		return r.listOf(field, v)
	default:
		return leaf("%s", r.scalar(field, v.Interface()))
	}
}

var began = time.Now()

func (r *run) scalar(field string, value any) string {
	if isID(field, value) && r.ids[value] != "" {
		return r.ids[value]
	}
	host, port, _ := net.SplitHostPort(r.addr)
	text := fmt.Sprint(value)
	if field == "Host" && text == host || field == "Port" && text == port {
		return "<own>"
	}
	switch value := value.(type) {
	case string:
		return strconv.Quote(value)
	case int16:
		if strings.HasSuffix(field, "ErrorCode") && value != 0 {
			return fmt.Sprintf("%s (%d)", kerr.TypedErrorForCode(value).Message, value)
		}
	case int64:
		if began.UnixMilli() <= value && value <= time.Now().UnixMilli() {
			return "<now>"
		}
	}
	return text
}

// keyFields tell the elements of a list apart. Of each group the first that an element has counts.
var keyFields = [][]string{
	{"Topic", "Group", "TransactionalID", "Key", "ResourceName", "Name", "ApiKey", "MemberID", "ProducerID", "NodeID"},
	{"Partition", "ResourceType", "Source", "FirstOffset"},
}

// listOf names each element by its key, so that order does not count.
func (r *run) listOf(field string, list reflect.Value) *tree {
	var elements []*tree
	for i := range list.Len() {
		elements = append(elements, r.treeOf(field, list.Index(i)))
	}
	slices.SortFunc(elements, func(a, b *tree) int { return cmp.Compare(a.String(), b.String()) })
	t := &tree{parts: map[string]*tree{}}
	for _, e := range elements {
		key := keyOf(e)
		name := "[" + key + "]"
		for n := 2; t.parts[name] != nil; n++ {
			name = fmt.Sprintf("[%s #%d]", key, n)
		}
		t.parts[name] = e
	}
	return t
}

var brackets = strings.NewReplacer("[", "(", "]", ")", `"`, "")

func keyOf(element *tree) string {
	if element.parts == nil {
		return brackets.Replace(element.value)
	}
	var key []string
	for _, fields := range keyFields {
		for _, field := range fields {
			if part := element.parts["."+field]; part != nil && part.parts == nil {
				key = append(key, part.value)
				break
			}
		}
	}
	return brackets.Replace(strings.Join(key, " "))
}

// batchesOf decodes fetched records, since they hold producer ids and times. It drops a
// partial batch at the end, as clients do.
func (r *run) batchesOf(data []byte) *tree {
	t := &tree{parts: map[string]*tree{}}
	for {
		b, rest, err := record.Split(data)
		if err != nil {
			return t
		}
		data = rest
		var header kmsg.RecordBatch
		if err := cmp.Or(b.CheckCRC(), header.ReadFrom(b)); err != nil {
			return leaf("%v", err)
		}
		header.CRC, header.Length, header.Records = 0, 0, nil
		batch := r.treeOf("", reflect.ValueOf(header))
		batch.parts[".Records"] = r.recordsOf(b)
		t.parts[fmt.Sprintf("[%d]", b.BaseOffset())] = batch
	}
}

func (r *run) recordsOf(b record.Batch) *tree {
	var decoder record.Decoder
	if err := decoder.Reset(b); err != nil {
		return leaf("%v", err)
	}
	var text strings.Builder
	for view := decoder.Next(); view != nil; view = decoder.Next() {
		rec := view.Record()
		fmt.Fprintf(&text, "(%d %.40q=%.40q %q at %s)", rec.Offset, rec.Key, rec.Value, rec.Headers, r.scalar("", rec.Timestamp.UnixMilli()))
	}
	if err := decoder.Err(); err != nil {
		return leaf("%v", err)
	}
	return leaf("%s", &text)
}

type difference struct {
	path          string // such as Topics[orders].Partitions[0].ErrorCode
	kafka, strake *tree
}

func diff(path string, kafka, strake *tree) (found []difference) {
	if kafka == nil || strake == nil || kafka.parts == nil || strake.parts == nil {
		if kafka.String() == strake.String() {
			return nil
		}
		return []difference{{cmp.Or(strings.TrimPrefix(path, "."), "connection"), kafka, strake}}
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(kafka.parts)), maps.Keys(strake.parts))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		found = append(found, diff(path+name, kafka.parts[name], strake.parts[name])...)
	}
	return found
}
