//go:build kafka

package oracle

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/debug"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// patience only bounds a script that is failing.
const patience = time.Minute

// A run is one script against one broker, on one goroutine.
type run struct {
	addr, prefix string
	answers      []*answer
	ids          ids
	unrecorded   int
	sessions     []*session
	failures     []error
}

// An answerID pairs Kafka's answer with Strake's.
type answerID struct {
	requestVersion
	label  string
	repeat int // how many earlier answers have the same label and request
}

func (id answerID) String() string {
	text := fmt.Sprintf("%s v%d %q", id.key.Name(), id.version, id.label)
	if id.repeat > 0 {
		text += fmt.Sprintf(" #%d", id.repeat+1)
	}
	return text
}

type answer struct {
	id       answerID
	response kmsg.Response // nil if the connection was closed
}

var errScriptEnded = errors.New("the script cannot go on")

func play(addr, prefix string, script func(*session)) (r *run) {
	r = &run{addr: addr, prefix: prefix, ids: ids{}}
	defer func() {
		for _, s := range r.sessions {
			s.hangUp()
		}
		if cause := recover(); cause != nil && cause != any(errScriptEnded) {
			r.Errorf("%v\n%s", cause, debug.Stack())
		}
	}()
	script(r.another())
	return r
}

// Errorf and FailNow let a script pass its session to package require.
func (r *run) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Errorf(format, args...))
}

func (r *run) FailNow() { panic(errScriptEnded) }

func (r *run) failure() error { return errors.Join(r.failures...) }

// name returns a name for a topic, group or transactional id that no other scenario uses.
func (r *run) name(base string) string { return r.prefix + "-" + base }

// another returns a second connection, for a request that blocks.
func (r *run) another() *session {
	s := &session{run: r}
	r.sessions = append(r.sessions, s)
	return s
}

func (r *run) find(id answerID) *answer {
	for _, a := range r.answers {
		if a.id == id {
			return a
		}
	}
	return nil
}

// A session is a connection of a run. It connects again after the broker has closed it.
type session struct {
	*run
	conn net.Conn
	// closed says that the broker closed the connection instead of giving the last answer.
	closed bool
}

// A request has a response of type R. The method is never called: it lets the compiler infer R.
type request[R kmsg.Response] interface {
	kmsg.Request
	RequestWith(context.Context, kmsg.Requestor) (R, error)
}

// ask sends a request at its Version and records the answer. The label names the case, in
// the words of the docs' table. If the connection is closed, the response is empty.
func ask[R kmsg.Response](s *session, label string, req request[R]) R {
	return begin(s, label, req)()
}

// begin is ask in two halves: it sends the request, and returns what waits for the answer.
func begin[R kmsg.Response](s *session, label string, req request[R]) (finish func() R) {
	id := answerID{requestVersion: requestVersion{kmsg.Key(req.Key()), req.GetVersion()}, label: label}
	resp := req.ResponseKind().(R)
	s.send(req)
	return func() R {
		for s.find(id) != nil {
			id.repeat++
		}
		s.receive(resp)
		s.ids.learn(resp, "from "+id.String())
		recorded := &answer{id: id}
		if !s.closed {
			recorded.response = resp
		}
		s.answers = append(s.answers, recorded)
		return resp
	}
}

// do sends a request that only prepares for others, and does not record the answer.
func do[R kmsg.Response](s *session, req request[R]) R {
	return await(s, req, func(R) bool { return true })
}

// await repeats a request, unrecorded, until the answer is ready. Kafka answers many
// requests before they have taken effect.
func await[R kmsg.Response](s *session, req request[R], ready func(R) bool) R {
	s.unrecorded++
	name := kmsg.NameForKey(req.Key())
	deadline := time.Now().Add(patience)
	for {
		resp := req.ResponseKind().(R)
		s.send(req)
		s.receive(resp)
		require.False(s, s.closed, "%s v%d closed the connection", name, req.GetVersion())
		s.ids.learn(resp, fmt.Sprintf("from unrecorded %s #%d", name, s.unrecorded))
		if ready(resp) {
			return resp
		}
		require.True(s, time.Now().Before(deadline), "%s is still answered with %+v", name, resp)
		time.Sleep(10 * time.Millisecond)
	}
}

// send writes a request and reads nothing, which is all there is to a Produce without acks.
func (s *session) send(req kmsg.Request) {
	s.ids.learn(req, "")
	s.write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("oracle")).AppendRequest(nil, req, 1))
}

func (s *session) write(frame []byte) {
	if s.conn == nil {
		conn, err := net.Dial("tcp", s.addr)
		require.NoError(s, err)
		s.conn = conn
	}
	require.NoError(s, s.conn.SetWriteDeadline(time.Now().Add(patience)))
	// If the broker has closed the connection, the next read says so.
	_, _ = s.conn.Write(frame)
}

// read returns the next frame without its size, or nil if the connection was closed.
func (s *session) read() []byte {
	s.closed = true
	if s.conn == nil {
		return nil
	}
	require.NoError(s, s.conn.SetReadDeadline(time.Now().Add(patience)))
	var size uint32
	if err := binary.Read(s.conn, binary.BigEndian, &size); err != nil {
		require.NotErrorIs(s, err, os.ErrDeadlineExceeded)
		s.hangUp()
		return nil
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(s.conn, frame)
	require.NoError(s, err)
	s.closed = false
	return frame
}

func (s *session) receive(resp kmsg.Response) {
	frame := s.read()
	if s.closed {
		return
	}
	body := frame[4:]
	switch {
	case resp.Key() == kmsg.ApiVersions.Int16():
		// Its header has no tags, and a refusal is in version 0.
		if binary.BigEndian.Uint16(body) == unsupportedVersion {
			resp.SetVersion(0)
		}
	case resp.IsFlexible():
		body = body[1:]
	}
	require.NoError(s, resp.ReadFrom(body), "%s v%d", kmsg.NameForKey(resp.Key()), resp.GetVersion())
}

const unsupportedVersion = 35

func (s *session) hangUp() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}

// A testTopic is one that a script has created.
type testTopic struct {
	name string
	id   [16]byte
}

// createTopic returns once every partition is served. The settings are names and values in turn.
func (s *session) createTopic(base string, partitions int32, settings ...string) testTopic {
	name := s.name(base)
	wanted := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for i := 0; i < len(settings); i += 2 {
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: settings[i], Value: &settings[i+1]})
	}
	created := do(s, &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{wanted}}).Topics[0]
	require.Zero(s, created.ErrorCode, "creating %s", name)
	s.ids[created.TopicID] = "<id of " + name + ">"
	s.awaitTopic(name, partitions)
	return testTopic{name, created.TopicID}
}

// awaitTopic returns once the first so many partitions of a topic are served.
func (s *session) awaitTopic(name string, partitions int32) {
	ends := kmsg.ListOffsetsRequestTopic{Topic: name}
	for p := range partitions {
		ends.Partitions = append(ends.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, Timestamp: -1})
	}
	await(s, &kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{ends}}, func(r *kmsg.ListOffsetsResponse) bool {
		for _, p := range r.Topics[0].Partitions {
			if p.ErrorCode != 0 {
				return false
			}
		}
		return true
	})
}
