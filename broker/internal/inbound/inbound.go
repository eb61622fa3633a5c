// Package inbound asks the kernel what a connection has received.
package inbound

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// Waiting returns how many bytes a read would get at once, or zero if that is not known.
func Waiting(conn net.Conn) int64 {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return 0
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0
	}
	var waiting uint32
	// If either call fails, so does the next read.
	_ = raw.Control(func(fd uintptr) {
		count, _ := unix.IoctlGetInt(int(fd), countInbound)
		waiting = uint32(count)
	})
	return int64(waiting)
}
