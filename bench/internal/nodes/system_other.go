//go:build !linux

package nodes

import (
	"errors"
	"syscall"
	"time"
)

func endWithParent() *syscall.SysProcAttr { return nil }

// ProcessorTime needs Linux.
func ProcessorTime(Node) (time.Duration, error) { return 0, errors.ErrUnsupported }

// CompilerTime needs Linux.
func CompilerTime(Node) (time.Duration, error) { return 0, errors.ErrUnsupported }
