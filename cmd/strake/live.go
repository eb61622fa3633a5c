package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

// liveFlags let a command ask a running cluster, in the place of directories.
type liveFlags struct {
	seeds   []kgo.Opt
	connect connectFlags
}

// addFlags makes cmd take either --bootstrap-server or the directories that dirs describes.
func (f *liveFlags) addFlags(cmd *cobra.Command, dirs string) {
	addFlag(cmd, &f.seeds, parseCluster, "bootstrap-server", "", "ask the running cluster that has a broker at `HOST:PORT`")
	f.connect.addFlags(cmd, "")
	cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case f.given() && len(args) > 0:
			return errors.New("want a directory or --bootstrap-server, but not both")
		case f.given():
			return nil
		case len(args) == 0, slices.Contains(args, ""):
			return errors.New("want " + dirs + ", or --bootstrap-server")
		case f.connect.given():
			return errors.New("the flags for TLS and SASL need --bootstrap-server")
		}
		return nil
	}
}

func (f *liveFlags) given() bool { return f.seeds != nil }

// options returns how to reach the cluster. Every error is a wrong call.
func (f *liveFlags) options() ([]kgo.Opt, error) { return f.connect.options(f.seeds) }
