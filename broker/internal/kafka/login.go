package kafka

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/auth"
	"github.com/strake/strake/broker/internal/wire"
)

// maxStrangerBytes limits a request of a client that has yet to authenticate.
const maxStrangerBytes = 8 << 10

// Security is what a port asks of its clients. Either part may be nil.
type Security struct {
	TLS   *tls.Config
	Users *auth.Users
}

// A stranger is a connection before it has authenticated. It reaches nothing of the
// node but the answer to ApiVersions, and reads no byte past its last request.
type stranger struct {
	socket net.Conn
	users  *auth.Users
	client auth.Client
	// versions answers ApiVersions.
	versions func(*kmsg.ApiVersionsRequest) kmsg.Response
}

// establish runs the handshakes of TLS and of SASL, under one deadline. It returns the
// connection to go on with.
func (n *Node) establish(ctx context.Context, socket net.Conn, limits Limits) (net.Conn, *auth.Login, error) {
	deadline := time.Now().Add(min(auth.Patience, limits.Stall))
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if err := socket.SetDeadline(deadline); err != nil {
		return socket, nil, err
	}
	if limits.TLS != nil {
		secured := tls.Server(socket, limits.TLS)
		if err := secured.HandshakeContext(ctx); err != nil {
			return socket, nil, fmt.Errorf("TLS handshake: %w", err)
		}
		socket = secured
	}
	if limits.Users == nil {
		return socket, nil, nil
	}
	client := auth.Client{Address: socket.RemoteAddr().String(), TLS: limits.TLS != nil}
	login, err := stranger{socket, limits.Users, client, apiVersions}.logIn(ctx)
	if err != nil {
		err = fmt.Errorf("authentication: %w", err)
	}
	return socket, login, err
}

func (s stranger) logIn(ctx context.Context) (login *auth.Login, err error) {
	defer catchPanic(&err)
	conversation, framed, err := s.handshake()
	step := s.stepBare
	if framed {
		step = s.stepFramed
	}
	for err == nil && login == nil {
		login, err = step(ctx, conversation)
	}
	return login, err
}

// handshake answers ApiVersions until the client chooses a mechanism. From version 1 on,
// the messages of that come framed as requests.
func (s stranger) handshake() (conversation auth.Conversation, framed bool, err error) {
	for {
		req, err := s.readRequest()
		if err != nil {
			return nil, false, err
		}
		switch body := req.Body.(type) {
		case *kmsg.ApiVersionsRequest:
			if err := s.reply(req, s.versions(body)); err != nil {
				return nil, false, err
			}
		case *kmsg.SASLHandshakeRequest:
			resp := &kmsg.SASLHandshakeResponse{SupportedMechanisms: auth.Mechanisms(s.client)}
			conversation = s.users.Converse(s.client, body.Mechanism)
			if conversation == nil {
				resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
				err = fmt.Errorf("the mechanism %.32q is not one of %v; PLAIN needs TLS beyond loopback", body.Mechanism, resp.SupportedMechanisms)
			}
			return conversation, body.Version >= 1, errors.Join(err, s.reply(req, resp))
		default:
			return nil, false, s.outOfTurn(req)
		}
	}
}

func (s stranger) stepFramed(ctx context.Context, conversation auth.Conversation) (*auth.Login, error) {
	req, err := s.readRequest()
	if err != nil {
		return nil, err
	}
	body, expected := req.Body.(*kmsg.SASLAuthenticateRequest)
	if !expected {
		return nil, s.outOfTurn(req)
	}
	answer, login, err := conversation.Step(ctx, body.SASLAuthBytes)
	if ctx.Err() != nil {
		// Clients give up for good on a refusal, and try again on a closed connection.
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, errors.Join(err, s.reply(req, wire.Refuse(body, kerr.SaslAuthenticationFailed, "Authentication failed: "+auth.ErrRefused.Error())))
	}
	return login, s.reply(req, &kmsg.SASLAuthenticateResponse{SASLAuthBytes: answer})
}

// stepBare has no way to report a failure but to close the connection.
func (s stranger) stepBare(ctx context.Context, conversation auth.Conversation) (*auth.Login, error) {
	frame, err := s.readFrame()
	if err != nil {
		return nil, err
	}
	answer, login, err := conversation.Step(ctx, frame[4:])
	if err != nil {
		return nil, err
	}
	_, err = s.socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...))
	return login, err
}

func (s stranger) outOfTurn(req wire.Request) error {
	err := fmt.Errorf("an unexpected %s: this port needs SASL", kmsg.NameForKey(req.Body.Key()))
	switch req.Body.(type) {
	case *kmsg.SASLHandshakeRequest, *kmsg.SASLAuthenticateRequest:
		return errors.Join(err, s.reply(req, illegalSASLState(req.Body)))
	}
	return err
}

func illegalSASLState(req kmsg.Request) kmsg.Response {
	return wire.Refuse(req, kerr.IllegalSaslState, "no authentication is under way")
}

// readFrame returns a message with the four bytes of its size.
func (s stranger) readFrame() ([]byte, error) {
	frame := make([]byte, 4)
	if _, err := io.ReadFull(s.socket, frame); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(frame)
	if size > maxStrangerBytes {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d; the client may be using TLS, or no SASL", wire.ErrTooLarge, size, maxStrangerBytes)
	}
	frame = append(frame, make([]byte, size)...)
	_, err := io.ReadFull(s.socket, frame[4:])
	return frame, err
}

func (s stranger) readRequest() (wire.Request, error) {
	frame, err := s.readFrame()
	if err != nil {
		return wire.Request{}, err
	}
	return wire.ReadRequest(bytes.NewReader(frame), nil)
}

func (s stranger) reply(req wire.Request, resp kmsg.Response) error {
	parts, err := wire.Frame(req, resp)
	if err != nil {
		return err
	}
	for _, part := range parts {
		if _, err := part.WriteTo(s.socket); err != nil {
			return err
		}
	}
	return nil
}
