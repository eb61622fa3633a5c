//go:build linux

package chaos

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"sync"
)

// A route is one direction of the connections that one node has dialed to another.
type route struct {
	dialer, dialed int32
	isAnswer       bool
}

// A network lies between the nodes, as a proxy in front of each. A route that is cut holds its
// bytes back, as TCP does, so they arrive late or not at all.
type network struct {
	mu     sync.Mutex
	mended sync.Cond
	cuts   map[route]bool
	// resets counts the mends at which the connections that had waited were dropped.
	resets int
}

func newNetwork() *network {
	n := &network{cuts: map[route]bool{}}
	n.mended.L = &n.mu
	return n
}

func (n *network) cut(routes ...route) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range routes {
		n.cuts[r] = true
	}
}

func (n *network) mend(reset bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cuts)
	if reset {
		n.resets++
	}
	n.mended.Broadcast()
}

// pass waits while a route is cut, and reports whether its connection has survived.
func (n *network) pass(r route) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	resets := n.resets
	for n.cuts[r] {
		n.mended.Wait()
	}
	return resets == n.resets
}

// proxy forwards to a node's own address until the listener is closed.
func (n *network) proxy(listener net.Listener, node int32, address string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go n.connect(conn, node, address)
	}
}

func (n *network) connect(dialer net.Conn, node int32, address string) {
	defer dialer.Close()
	greeting, from, err := readGreeting(dialer)
	if err != nil || !n.pass(route{from, node, false}) {
		return
	}
	dialed, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer dialed.Close()
	if _, err := dialed.Write(greeting); err != nil {
		return
	}
	go n.forward(dialer, dialed, route{from, node, true})
	n.forward(dialed, dialer, route{from, node, false})
}

// forward holds back the end of a connection too.
func (n *network) forward(to, from net.Conn, r route) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 32<<10)
	for {
		count, readErr := from.Read(buffer)
		if !n.pass(r) {
			return
		}
		if _, err := to.Write(buffer[:count]); err != nil || readErr != nil {
			return
		}
	}
}

// readGreeting learns who has dialed, since all nodes have one IP address.
func readGreeting(conn net.Conn) (greeting []byte, from int32, err error) {
	const magic = "strake"
	head := make([]byte, len(magic)+2)
	if _, err := io.ReadFull(conn, head); err != nil {
		return nil, 0, err
	}
	text := make([]byte, binary.BigEndian.Uint16(head[len(magic):]))
	if _, err := io.ReadFull(conn, text); err != nil {
		return nil, 0, err
	}
	var hello struct{ From struct{ Node int32 } }
	err = json.Unmarshal(text, &hello)
	return append(head, text...), hello.From.Node, err
}
