package inbound

import "golang.org/x/sys/unix"

const countInbound = unix.SIOCINQ
