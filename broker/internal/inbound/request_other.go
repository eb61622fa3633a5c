//go:build !linux

package inbound

// countInbound is the FIONREAD of macOS and the BSDs.
const countInbound = 0x4004667f
