package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/strake/strake/bench/internal/peer"
)

// A value is a number, its stamp, followed by text that depends only on its size.
const stampBytes = 8

func newValue(size int) []byte {
	const hexDigits = "0123456789abcdef"
	random := rand.New(rand.NewPCG(1, 1))
	value := make([]byte, size)
	for i := stampBytes; i < size; i++ {
		value[i] = hexDigits[random.IntN(len(hexDigits))]
	}
	return value
}

func newValues(n, size int) [][]byte {
	values := [][]byte{newValue(size)}
	for len(values) < n {
		values = append(values, bytes.Clone(values[0]))
	}
	return values
}

// stamp numbers values from first.
func stamp(values [][]byte, first int64) {
	for i, value := range values {
		binary.LittleEndian.PutUint64(value, uint64(first)+uint64(i))
	}
}

// stampOf returns -1 for what is too short to have one.
func stampOf(value []byte) int64 {
	if len(value) < stampBytes {
		return -1
	}
	return int64(binary.LittleEndian.Uint64(value))
}

// A stamp has its writer above writerShift, and below it the place among that
// writer's values.
const writerShift = 40

// readBack checks that a store holds, after skip values, exactly the given
// number from each writer, in that writer's order and byte for byte.
func readBack(store peer.Log, skip int64, size int, written ...int64) error {
	text := newValue(size)[stampBytes:]
	read := make([]int64, len(written))
	var n int64
	var wrong error
	err := store.Scan(func(value []byte) bool {
		if n++; n <= skip {
			return true
		}
		writer := stampOf(value) >> writerShift
		if writer < 0 || writer >= int64(len(read)) || stampOf(value) != writer<<writerShift+read[writer] || !bytes.Equal(value[stampBytes:], text) {
			wrong = fmt.Errorf("record %d is not what was written", n-1)
			return false
		}
		read[writer]++
		return true
	})
	if err != nil {
		return err
	}
	for writer := 0; wrong == nil && writer < len(read); writer++ {
		wrong = expect("records read back", read[writer], written[writer])
	}
	return wrong
}

func expect[N int | int64](what string, got, want N) error {
	if got != want {
		return fmt.Errorf("%s: got %d, want %d", what, got, want)
	}
	return nil
}
