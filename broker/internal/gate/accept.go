package gate

import (
	"errors"
	"log/slog"
	"net"
	"time"
)

// acceptPause is how soon a failed Accept is tried again.
const acceptPause = 100 * time.Millisecond

// Patient returns a listener whose Accept fails only once it is closed. It waits
// out anything else, such as a lack of descriptors or of memory.
func Patient(listener net.Listener, logger *slog.Logger) net.Listener {
	return patient{listener, logger}
}

type patient struct {
	net.Listener
	logger *slog.Logger
}

func (p patient) Accept() (net.Conn, error) {
	var warnedAt time.Time
	for {
		conn, err := p.Listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		if time.Since(warnedAt) >= warningInterval {
			warnedAt = time.Now()
			p.logger.Error("cannot accept connections, and will keep trying", "error", err)
		}
		time.Sleep(acceptPause)
	}
}
