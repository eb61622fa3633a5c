// Package gate accepts the connections to a port, and limits their number.
package gate

import (
	"log/slog"
	"net"
	"sync"
	"time"
)

// warningInterval keeps clients that retry from filling the server's log.
const warningInterval = time.Minute

// A Gate counts one port's open connections. It is safe for concurrent use.
type Gate struct {
	limit  int
	logger *slog.Logger

	mu       sync.Mutex
	admitted map[net.Conn]struct{}
	warnedAt time.Time
}

// New returns a gate for at most limit connections at once.
func New(limit int, logger *slog.Logger) *Gate {
	return &Gate{limit: limit, logger: logger, admitted: make(map[net.Conn]struct{})}
}

// Admit counts a connection, or closes it if there is no room. Left waiting, its
// client could not tell a full server from one that hangs.
func (g *Gate) Admit(conn net.Conn) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.admitted) < g.limit {
		g.admitted[conn] = struct{}{}
		return true
	}
	if time.Since(g.warnedAt) >= warningInterval {
		g.warnedAt = time.Now()
		g.logger.Warn("refusing connections: too many are open", "address", conn.LocalAddr(), "limit", g.limit, "client", conn.RemoteAddr())
	}
	conn.Close()
	return false
}

// Release frees a connection's place, if it has one.
func (g *Gate) Release(conn net.Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.admitted, conn)
}
