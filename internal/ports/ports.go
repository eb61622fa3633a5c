// Package ports finds ports for tests whose servers must know each other's before they start, or
// keep their own through a restart.
package ports

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// The range lies below the one from which kernels give out ports, so that no connection takes one.
const first, count = 10_000, 20_000

var (
	start = rand.IntN(count)
	taken atomic.Int64
	// claims has a UDP socket for each port that has been returned, until the process ends. It
	// keeps the tests of other packages from picking that of a server which is stopped.
	claims sync.Map
)

// Free returns an address on 127.0.0.1 that nothing listens on, and that no running process has been given.
func Free(t testing.TB) string {
	address, err := Next()
	if err != nil {
		t.Fatal(err)
	}
	return address
}

// Next is [Free] for a program that is not a test.
func Next() (string, error) {
	for range count {
		address := fmt.Sprint("127.0.0.1:", first+(start+int(taken.Add(1)))%count)
		if claim(address) {
			return address, nil
		}
	}
	return "", errors.New("no port is free")
}

func claim(address string) bool {
	// A child that is forked meanwhile would keep the port until its exec. On other systems
	// package net takes this lock itself, and to take it twice could deadlock.
	if runtime.GOOS == "linux" {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	socket, err := net.ListenPacket("udp", address)
	if err != nil {
		return false
	}
	claims.Store(address, socket)
	l, err := net.Listen("tcp", address)
	return err == nil && l.Close() == nil
}
