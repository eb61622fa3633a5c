package nodes

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// ProcessorTime returns what all threads of a node have used, in the kernel too. It is the count
// that /proc/PID/stat rounds to 10 ms.
func ProcessorTime(n Node) (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^n.PID()<<3|schedulerClock), &used) // as clock_getcpuclockid(3) makes it
	return time.Duration(used.Nano()), err
}

// CompilerTime returns the part of [ProcessorTime] that a JVM's compilers have used.
func CompilerTime(n Node) (total time.Duration, _ error) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", n.PID()))
	if err != nil {
		return 0, err
	}
	for _, thread := range threads {
		name, _ := os.ReadFile(filepath.Join(thread, "comm")) // Another kind of thread may have ended.
		if !bytes.Contains(name, []byte("CompilerThre")) {
			continue
		}
		stat, err := os.ReadFile(filepath.Join(thread, "stat"))
		if err != nil {
			return 0, err
		}
		const userField, tick = 11, 10 * time.Millisecond
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		var user, system time.Duration
		if _, err := fmt.Sscan(string(fields[userField])+" "+string(fields[userField+1]), &user, &system); err != nil {
			return 0, err
		}
		total += (user + system) * tick
	}
	return total, nil
}
