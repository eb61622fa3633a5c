//go:build !linux

package main

import (
	"fmt"
	"os"
	"runtime"
)

var errNeedsLinux = fmt.Errorf("%w: it needs Linux", errSkipped)

func reserve(file *os.File, size int64) error { return file.Truncate(size) }

func syncData(file *os.File) error { return file.Sync() }

func evict(*os.File) error { return errNeedsLinux }

func heldByProcess() (holdings, error) { return holdings{}, errNeedsLinux }

func privateMemory(int) (int64, error) { return 0, errNeedsLinux }

func describeSystem(string) []string { return []string{runtime.GOOS} }

func bytesWrittenToDisk() (int64, error) { return 0, errNeedsLinux }
