// Strake writes, reads, inspects and mends Kafka partition logs on disk.
// Run "strake help" for its commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

// subcommands are in the order in which help lists them.
func subcommands() []*cobra.Command {
	return []*cobra.Command{
		newProduceCommand(),
		newConsumeCommand(),
		newGetCommand(),
		newCursorCommand(),
		newOffsetsCommand(),
		newDescribeCommand(),
		newDumpCommand(),
		newVerifyCommand(),
		newRepairCommand(),
		newTxnCommand(),
		newTrimCommand(),
		newTruncateCommand(),
		newCleanCommand(),
		newBackupCommand(),
		newRestoreCommand(),
		newTakeOverCommand(),
		newServeCommand(),
		newClusterCommand(),
		newUserCommand(),
		newAssignCommand(),
		newLagCommand(),
		newMirrorCommand(),
	}
}

func main() {
	signal.Ignore(syscall.SIGPIPE) // so that a closed pipe is an error, and logs get closed
	ctx, stop := signal.NotifyContext(context.Background(), interrupts...)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once

	root := newRootCommand()
	root.SetOut(pipeWriter{os.Stdout})
	os.Exit(exitCode(root.ExecuteContextC(ctx)))
}

func newRootCommand() *cobra.Command {
	cobra.EnableCommandSorting, cobra.EnableCaseInsensitive = false, true
	root := &cobra.Command{
		Use:   "strake",
		Short: "Write, read, inspect and mend Kafka partition logs on disk",
		Long: `Strake writes, reads, inspects and mends partition logs in Kafka's format, with no broker.

Data goes to standard output and all else to standard error. The exit status is
0 for success, 1 for a failure or for damage found, and 2 for a wrong call.`,
		Example: `  printf 'one\ntwo\n' | strake produce orders-0
  strake consume orders-0
  strake describe /var/lib/kafka/data`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(subcommands()...)
	root.InitDefaultCompletionCmd()
	markFailures(root)
	root.InitDefaultHelpCmd()
	help, _, err := root.Find([]string{"help"})
	must(err)
	help.Args = knownCommand
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
