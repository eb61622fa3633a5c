package offsets

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/strake/strake/broker/internal/httpjson"
)

const maxRequestBytes = 1 << 20

// decode tells JSON from binary by the bytes and not by the content type, since curl
// labels any body as a form.
func decode(w http.ResponseWriter, r *http.Request, req proto.Message) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refusef(http.StatusRequestEntityTooLarge, "the request has more than %d bytes", maxRequestBytes)
	} else if err != nil {
		return refusef(http.StatusBadRequest, "read the request: %w", err)
	}
	// A binary request may begin with "\n{", but not with "{". It may also be whole
	// JSON, though no object: a name of nine digits is "\n\t123456789".
	isJSON := json.Valid(body) || bytes.HasPrefix(body, []byte("{"))
	isObject := isJSON && bytes.HasPrefix(bytes.TrimSpace(body), []byte("{"))
	if !isObject && proto.Unmarshal(body, req) == nil {
		return nil
	}
	name := req.ProtoReflect().Descriptor().Name()
	if !isJSON {
		return refusef(http.StatusBadRequest, "the request is neither JSON nor a binary %s", name)
	}
	if err := protojson.Unmarshal(body, req); err != nil {
		return refusef(http.StatusBadRequest, "the JSON is no %s: %s", name, trimPrefix(err))
	}
	return nil
}

// trimPrefix drops "proto:", and the space after it that varies from build to build.
func trimPrefix(err error) string {
	return strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:"))
}

// reply has written nothing if it fails.
func reply(w http.ResponseWriter, r *http.Request, resp proto.Message) error {
	w.Header().Add("Vary", "Accept")
	if mediaType := preferredType(r); mediaType != jsonType {
		body, err := proto.MarshalOptions{Deterministic: true}.Marshal(resp)
		if err == nil {
			httpjson.ReplyBinary(w, mediaType, body)
		}
		return err
	}
	body, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(resp)
	if err == nil {
		httpjson.Reply(w, http.StatusOK, json.RawMessage(body))
	}
	return err
}

const jsonType = "application/json"

// answerTypes has the names that binary protobuf goes by, beside JSON's.
var answerTypes = map[string]bool{
	jsonType: true, "application/x-protobuf": true, "application/protobuf": true, "application/vnd.google.protobuf": true,
}

// preferredType returns the one of answerTypes that Accept rates highest, the first
// among equals, and JSON if it names none.
func preferredType(r *http.Request) string {
	best, bestQuality := jsonType, 0.0
	for item := range strings.SplitSeq(strings.Join(r.Header.Values("Accept"), ","), ",") {
		mediaType, parameters, _ := mime.ParseMediaType(item)
		quality, _ := strconv.ParseFloat(cmp.Or(parameters["q"], "1"), 64)
		if answerTypes[mediaType] && quality > bestQuality {
			best, bestQuality = mediaType, quality
		}
	}
	return best
}
