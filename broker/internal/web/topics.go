package web

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/httpjson"
	"github.com/strake/strake/log"
)

type topic struct {
	Name       string      `json:"name"`
	ID         broker.ID   `json:"id"`
	Partitions []partition `json:"partitions"`
}

type partition struct {
	ID       int32  `json:"partition"`
	Leader   *node  `json:"leader"`
	Replicas []node `json:"replicas"`
	InSync   []node `json:"in_sync_replicas"`
	Error    string `json:"error,omitempty"`
	*watermarks
	*detail
}

type node struct {
	ID   int32  `json:"id"`
	Host string `json:"host"`
	Port int32  `json:"port"`
}

type watermarks struct {
	LogStart      int64 `json:"log_start_offset"`
	LastStable    int64 `json:"last_stable_offset"`
	HighWatermark int64 `json:"high_watermark"`
	LogEnd        int64 `json:"log_end_offset"`
}

type detail struct {
	SegmentCount int       `json:"segment_count"`
	Bytes        int64     `json:"size_bytes"`
	Segments     []segment `json:"segments"`
}

type segment struct {
	BaseOffset   int64 `json:"base_offset"`
	LastModified int64 `json:"last_modified"`
	Bytes        int64 `json:"size_bytes"`
}

func (s site) topics(w http.ResponseWriter, r *http.Request) {
	if found, isDetailed, ok := s.lookUp(w, r, nil); ok {
		topics := make([]topic, len(found))
		for i, t := range found {
			topics[i] = s.describe(t, isDetailed)
		}
		httpjson.Reply(w, http.StatusOK, map[string][]topic{"topics": topics})
	}
}

func (s site) topic(w http.ResponseWriter, r *http.Request) {
	found, isDetailed, ok := s.lookUp(w, r, []string{r.PathValue("name")})
	switch {
	case !ok:
	case errors.Is(found[0].Err, broker.ErrInvalidTopicName):
		httpjson.Fail(w, http.StatusBadRequest, found[0].Err)
	case found[0].Err != nil:
		httpjson.Fail(w, http.StatusNotFound, found[0].Err)
	default:
		httpjson.Reply(w, http.StatusOK, s.describe(found[0], isDetailed))
	}
}

// lookUp answers the request itself if it fails.
func (s site) lookUp(w http.ResponseWriter, r *http.Request, names []string) (topics []broker.TopicMetadata, isDetailed, ok bool) {
	req, err := parseQuery(r.URL.Query())
	if err != nil {
		httpjson.Fail(w, http.StatusBadRequest, err)
		return nil, false, false
	}
	req.Topics = names
	isDetailed = req.Detailed
	if s.catalog.Options().Controlled && !isDetailed { // only the leaders know the offsets
		req.Detailed, req.Segments = true, log.MetadataFilter{Count: log.KeepNone}
	}
	found, err := s.metadata(r, req)
	if err != nil {
		httpjson.Fail(w, http.StatusServiceUnavailable, err)
	}
	return found.Topics, isDetailed, err == nil
}

func parseQuery(query url.Values) (req broker.MetadataRequest, err error) {
	if text := query.Get("detailed"); text != "" {
		if req.Detailed, err = strconv.ParseBool(text); err != nil {
			return req, fmt.Errorf("detailed is %q, and must be true or false", text)
		}
	}
	if text := query.Get("timestamp"); text != "" {
		if ms, err := strconv.ParseUint(text, 10, 63); err == nil {
			req.Segments.ModifiedBy = time.UnixMilli(int64(ms))
		} else if req.Segments.ModifiedBy, err = time.Parse(time.RFC3339, text); err != nil {
			return req, fmt.Errorf("timestamp is %q, and must be milliseconds since 1970 or an RFC 3339 time", text)
		}
	}
	if text := query.Get("count"); text != "" {
		count, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return req, fmt.Errorf("count is %q, and must be a number of segments", text)
		}
		req.Segments.Count = cmp.Or(int(count), log.KeepNone)
	}
	return req, nil
}

func (s site) describe(t broker.TopicMetadata, isDetailed bool) topic {
	described := topic{Name: t.Name, ID: t.ID}
	for _, p := range t.Partitions {
		d := partition{ID: p.ID, Replicas: nodes(p.Replicas...), InSync: nodes(p.InSync...)}
		if p.Leader != nil {
			d.Leader = &nodes(*p.Leader)[0]
		}
		if p.Err != nil {
			d.Error = p.Err.Error()
		} else if p.Log != nil && !isDetailed {
			d.watermarks = newWatermarks(p.Log.Offsets)
		} else if p.Log != nil {
			d.watermarks, d.detail = newWatermarks(p.Log.Offsets), newDetail(p.Log)
		} else if l, err := s.catalog.Log(t.Name, p.ID); err == nil {
			d.watermarks = newWatermarks(l.Offsets())
		}
		described.Partitions = append(described.Partitions, d)
	}
	return described
}

func nodes(from ...broker.Node) []node {
	converted := make([]node, len(from))
	for i, n := range from {
		converted[i] = node{n.ID, n.Host, n.Port}
	}
	return converted
}

func newWatermarks(o log.Offsets) *watermarks {
	return &watermarks{o.LogStart, o.LastStable, o.HighWatermark, o.LogEnd}
}

func newDetail(m *log.Metadata) *detail {
	d := &detail{SegmentCount: m.SegmentCount, Bytes: m.Bytes, Segments: make([]segment, len(m.Segments))}
	for i, s := range m.Segments {
		d.Segments[i] = segment{s.BaseOffset, s.LastModified.UnixMilli(), s.Bytes}
	}
	return d
}
