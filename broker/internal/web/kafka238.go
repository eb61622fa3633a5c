package web

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/httpjson"
	"github.com/strake/strake/broker/kafka238"
)

// topicMetadata answers a KAFKA-238 frame with another.
func (s site) topicMetadata(w http.ResponseWriter, r *http.Request) {
	if err := httpjson.CheckOrigin(r); err != nil {
		httpjson.Fail(w, http.StatusForbidden, err)
		return
	}
	req, err := readFrame(r.Body)
	if limit, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		httpjson.Fail(w, http.StatusRequestEntityTooLarge, fmt.Errorf("the request has more than %d bytes", limit.Limit))
		return
	}
	if err != nil {
		httpjson.Fail(w, http.StatusBadRequest, err)
		return
	}
	metadata := func(_ context.Context, ask broker.MetadataRequest) (broker.Metadata, error) {
		return s.metadata(r, ask)
	}
	resp, err := kafka238.AnswerFrom(r.Context(), metadata, req)
	if err != nil {
		httpjson.Fail(w, http.StatusServiceUnavailable, err)
		return
	}
	frame, err := resp.MarshalBinary()
	if err != nil {
		httpjson.Fail(w, http.StatusInternalServerError, err)
		return
	}
	httpjson.ReplyBinary(w, "application/octet-stream", frame)
}

// readFrame relies on the server to limit the body.
func readFrame(body io.Reader) (req kafka238.Request, err error) {
	frame, err := io.ReadAll(body)
	if err != nil {
		return req, fmt.Errorf("read the request: %w", err)
	}
	err = req.UnmarshalBinary(frame)
	return req, err
}
