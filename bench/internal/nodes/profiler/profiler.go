//go:build ignore

package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime/pprof"
)

// This file is laid over cmd/strake for a build that can be profiled. A line of input names a file
// and starts a CPU profile, and the next ends it. Each is answered with a line.
func init() {
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			file, err := os.Create(lines.Text())
			if err == nil {
				err = pprof.StartCPUProfile(file)
			}
			if err != nil {
				fmt.Fprintln(os.Stderr, "profiling:", err)
				os.Exit(1)
			}
			fmt.Println()
			lines.Scan()
			pprof.StopCPUProfile()
			file.Close()
			fmt.Println()
		}
	}()
}
