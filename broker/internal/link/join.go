package link

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"time"
)

// An Admission is what a node needs to take part in the cluster that it has joined.
type Admission struct {
	Cluster  string `json:"cluster"`
	Voters   string `json:"voters"`
	Admitted uint64 `json:"admitted"`
	// Nodes are the members.
	Nodes []Identity `json:"nodes"`
}

// Admit is the one method that a node which is not a member can call, by [Link.Join].
const Admit = Method[struct{}, Admission]("admit")

// maxJoinBytes bounds what such a node may send.
const maxJoinBytes = 4096

// Join asks whichever node is at an address to admit this one. If that was asked, it may have done
// so in spite of an error.
func (l *Link) Join(ctx context.Context, address string) (admission Admission, wasAsked bool, err error) {
	c, err := newCall(ctx, string(Admit), struct{}{})
	if err != nil {
		return admission, false, err
	}
	conn, _, err := l.greet(ctx, address, AnyNode, join)
	if err != nil {
		return admission, false, err
	}
	defer conn.Close()
	r, err := newCaller(conn).exchange(ctx, c)
	if err == nil {
		err = r.decode(&admission)
	}
	return admission, true, err
}

func (l *Link) answerJoin(ctx context.Context, conn net.Conn, from Identity) {
	var c call
	if conn.SetDeadline(time.Now().Add(maxCallTime)) != nil || json.NewDecoder(io.LimitReader(conn, maxJoinBytes)).Decode(&c) != nil {
		return
	}
	c.Method = string(Admit)
	_ = json.NewEncoder(conn).Encode(l.answer(ctx, from, c)) // The other node asks again.
}
