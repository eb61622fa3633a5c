package log_test

import (
	"testing"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

func TestACrashWhileBecomingReplicatedLeavesNoLocalTransactionOpen(t *testing.T) {
	disk, dir := newDisk(t)
	must(must(openLog(t, dir, log.Options{}).Begin()).Append(value("orphan")))
	disk, dir = kill(t, disk)

	var images []*simfs.FS
	disk.BeforeStep(func(simfs.Step) { images = append(images, disk.Crash(simfs.LoseAll), disk.Crash(simfs.KeepAll)) })
	openLog(t, dir, log.Options{Mode: log.Replicated, Sync: log.SyncNever})
	disk.BeforeStep(nil)

	for _, image := range append(images, disk.Crash(simfs.LoseAll)) {
		t.Cleanup(image.Mount())
		requireOffsets(t, openLog(t, image.Path("orders-0"), log.Options{Mode: log.Replicated}), 0, 2, 2, 2)
	}
}
