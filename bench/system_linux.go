package main

import (
	"bytes"
	"fmt"
	"os"
	"regexp"

	"golang.org/x/sys/unix"
)

func reserve(file *os.File, size int64) error { return unix.Fallocate(int(file.Fd()), 0, 0, size) }

func syncData(file *os.File) error { return unix.Fdatasync(int(file.Fd())) }

// evict drops a synced file that nothing maps from the page cache.
func evict(file *os.File) error { return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }

func heldByProcess() (holdings, error) {
	descriptors, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return holdings{}, err
	}
	maps, err := os.ReadFile("/proc/self/maps")
	return holdings{len(descriptors), bytes.Count(maps, []byte(" /"))}, err
}

// privateMemory leaves out mapped files, which the kernel can take back at will.
// It is zero for a process that has ended and is yet to be waited for.
func privateMemory(pid int) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, line, found := bytes.Cut(status, []byte("RssAnon:"))
	var kibibytes int64
	if found {
		_, err = fmt.Sscan(string(line), &kibibytes)
	}
	return kibibytes << 10, err
}

var fileSystems = map[int64]string{
	unix.EXT4_SUPER_MAGIC: "ext4", unix.XFS_SUPER_MAGIC: "XFS", unix.BTRFS_SUPER_MAGIC: "Btrfs",
	unix.TMPFS_MAGIC: "tmpfs", unix.OVERLAYFS_SUPER_MAGIC: "overlayfs",
}

// describeSystem returns what can be learnt of the machine that holds dir.
func describeSystem(dir string) (facts []string) {
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpus); model != nil {
		facts = append(facts, string(model[1]))
	}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		facts = append(facts, fmt.Sprintf("%.0f GiB of memory", float64(info.Totalram)*float64(info.Unit)/(1<<30)))
	}
	var name unix.Utsname
	if unix.Uname(&name) == nil {
		facts = append(facts, "Linux "+regexp.MustCompile(`^[\d.]*`).FindString(unix.ByteSliceToString(name.Release[:])))
	}
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) == nil && fileSystems[stat.Type] != "" {
		facts = append(facts, fileSystems[stat.Type])
	}
	return facts
}

// bytesWrittenToDisk counts each page that the process has made dirty, every time,
// unless it was dropped before it had been written.
func bytesWrittenToDisk() (int64, error) {
	counters, err := os.ReadFile("/proc/self/io")
	if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(counters, []byte("\nwrite_bytes:"))
	var written, cancelled int64
	_, err = fmt.Sscanf(string(rest), "%d\ncancelled_write_bytes: %d", &written, &cancelled)
	return written - cancelled, err
}
