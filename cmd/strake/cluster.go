package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/internal/operate"
)

func newClusterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "Show and change the nodes of a running cluster",
		Long: `Show and change the nodes of a running cluster, through the port that clients use on
any of them. A read-only user may ask for the status, and for dry runs.`,
		Example: `  strake cluster status --bootstrap-server localhost:9092
  strake cluster drain 3 --bootstrap-server localhost:9092
  strake cluster remove 3 --bootstrap-server localhost:9092`,
	}
	cmd.AddCommand(newStatusCommand(), newCordonCommand(), newUncordonCommand(), newDrainCommand(),
		newPromoteCommand(), newRemoveCommand(), newElectCommand())
	return cmd
}

// operating gives cmd the flags that reach a cluster, and has it run with an operator.
func operating(cmd *cobra.Command, run func(*cobra.Command, *operator, []string) error) *cobra.Command {
	var live liveFlags
	var timeout time.Duration
	addFlag(cmd, &live.seeds, parseCluster, "bootstrap-server", "", "ask the node at `HOST:PORT`, or the first that answers of several with commas")
	must(cmd.MarkFlagRequired("bootstrap-server"))
	addFlag(cmd, &timeout, parseInterval, "timeout", "30s", "give up on a node that takes this `DURATION` over a request")
	live.connect.addFlags(cmd, "")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		opts, err := live.options()
		if err != nil {
			return err
		}
		// The operator's own timeout comes first, and the client has bounds on this one.
		client, err := kgo.NewClient(append(opts, kgo.RequestTimeoutOverhead(min(timeout+time.Second, 15*time.Minute)))...)
		if err != nil {
			return err
		}
		defer client.Close()
		return run(cmd, &operator{client: client, timeout: timeout}, args)
	}
	return cmd
}

// onNode is [operating] for a command that changes one node, and is given the status from before.
func onNode(cmd *cobra.Command, run func(*cobra.Command, *operator, operate.Status, operate.Node) error) *cobra.Command {
	var id int32
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("want one node's id, got %q", args)
		}
		parsed, err := strconv.ParseUint(args[0], 10, 31)
		if err != nil {
			return fmt.Errorf("%q is not a node's id", args[0])
		}
		id = int32(parsed)
		return nil
	}
	return operating(cmd, func(cmd *cobra.Command, o *operator, _ []string) error {
		status, err := o.changeableStatus(cmd.Context())
		if err != nil {
			return err
		}
		node, isKnown := findNode(status, id)
		if !isKnown {
			return fmt.Errorf("the cluster has no node %d", id)
		}
		return run(cmd, o, status, node)
	})
}

func findNode(status operate.Status, id int32) (node operate.Node, isKnown bool) {
	at := slices.IndexFunc(status.Nodes, func(n operate.Node) bool { return n.ID == id })
	if at < 0 {
		return node, false
	}
	return status.Nodes[at], true
}

func newCordonCommand() *cobra.Command {
	return onNode(&cobra.Command{
		Use:   "cordon ID",
		Short: "Keep new partitions off a node",
		Long: `Keep new partitions off a node. It keeps the replicas that it has, and an explicit
assignment may still name it, as for a canary. It warns if too few nodes are left for a
topic with the default number of replicas.`,
		Example: `  strake cluster cordon 3 --bootstrap-server localhost:9092`,
	}, func(cmd *cobra.Command, o *operator, before operate.Status, node operate.Node) error {
		if err := o.set(cmd.Context(), node.ID, operate.Cordoned, true); err != nil {
			return err
		}
		notef(cmd, "node %d is cordoned", node.ID)
		left := 0
		for _, other := range before.Nodes {
			if other.ID != node.ID && !other.Cordoned && other.State != operate.Removed {
				left++
			}
		}
		if left < before.DefaultFactor {
			notef(cmd, "warning: that leaves %s for new partitions, so a topic with the default of %s cannot be created",
				countOf(left, "node"), countOf(before.DefaultFactor, "replica"))
		}
		return nil
	})
}

func newUncordonCommand() *cobra.Command {
	return onNode(&cobra.Command{
		Use:     "uncordon ID",
		Short:   "Let new partitions onto a node again",
		Long:    "Let new partitions onto a node again. Replicas that were drained from it do not come back.",
		Example: `  strake cluster uncordon 3 --bootstrap-server localhost:9092`,
	}, func(cmd *cobra.Command, o *operator, _ operate.Status, node operate.Node) error {
		if err := o.set(cmd.Context(), node.ID, operate.Cordoned, false); err != nil {
			return err
		}
		notef(cmd, "node %d takes new partitions", node.ID)
		return nil
	})
}

func newPromoteCommand() *cobra.Command {
	return onNode(&cobra.Command{
		Use:     "promote ID",
		Short:   "Give a node that has joined a vote",
		Long:    "Give a node that has joined a vote. It must be up. A cluster needs a majority of its voters.",
		Example: `  strake cluster promote 4 --bootstrap-server localhost:9092`,
	}, func(cmd *cobra.Command, o *operator, before operate.Status, node operate.Node) error {
		if err := o.set(cmd.Context(), node.ID, operate.Voter, true); err != nil {
			return err
		}
		voters := 1
		for _, other := range before.Nodes {
			if other.Voter && other.ID != node.ID {
				voters++
			}
		}
		notef(cmd, "node %d is a voter; the cluster has %d, and needs %d of them", node.ID, voters, voters/2+1)
		return nil
	})
}

func newRemoveCommand() *cobra.Command {
	return onNode(&cobra.Command{
		Use:   "remove ID",
		Short: "Take a node out of the cluster",
		Long: `Take a node out of the cluster. One that is up must have been drained, and stops.
One that is down stays among the replicas of its partitions, until it is drained or a node
joins with its id. The voters that remain must have a majority that is up.`,
		Example: `  strake cluster drain 3 --bootstrap-server localhost:9092
  strake cluster remove 3 --bootstrap-server localhost:9092`,
	}, func(cmd *cobra.Command, o *operator, _ operate.Status, node operate.Node) error {
		// The node was there a moment ago, so an earlier attempt whose answer was lost has removed it.
		if err := o.remove(cmd.Context(), node.ID); err != nil && !errors.Is(err, kerr.BrokerIDNotRegistered) {
			return err
		}
		notef(cmd, "node %d is removed", node.ID)
		if node.Replicas > 0 {
			notef(cmd, "warning: the cluster lacks its %s until a node joins with that id, or 'strake cluster drain %d' gives them to others",
				countOf(node.Replicas, "replica"), node.ID)
		}
		return nil
	})
}
