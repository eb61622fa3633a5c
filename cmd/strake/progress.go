package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// A progress draws a bar on standard error, if that is a terminal.
type progress struct {
	terminal io.Writer
	label    string
	bar      *progressbar.ProgressBar
	total    int64
	// isCount says that it counts things, and not bytes.
	isCount bool
}

func newProgress(cmd *cobra.Command, label string) *progress {
	p := &progress{label: label}
	if file, ok := cmd.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.terminal = file
	}
	return p
}

// update is a [log.Options.Progress]. A new total means that another stage has begun.
func (p *progress) update(done, total int64) {
	if p.terminal == nil || total <= 0 {
		return
	}
	if p.bar == nil || total != p.total {
		p.clear()
		p.total = total
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.terminal),
			progressbar.OptionSetDescription(p.label),
			progressbar.OptionSetWidth(20),
			progressbar.OptionShowBytes(!p.isCount),
			progressbar.OptionUseIECUnits(true),
			progressbar.OptionSetRenderBlankState(true),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish(),
		)
	}
	_ = p.bar.Set64(done)
}

// clear makes room for what is printed next.
func (p *progress) clear() {
	if p.bar != nil {
		p.bar = nil
		fmt.Fprint(p.terminal, "\r\x1b[2K")
	}
}
