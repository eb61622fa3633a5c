package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/internal/operate"
	"github.com/strake/strake/internal/pause"
)

const (
	drainPoll = 250 * time.Millisecond
	// drainPatience is how long a drain goes without progress before it says what it waits for,
	// and looks for other places for the replicas.
	drainPatience = 10 * time.Second
)

func newDrainCommand() *cobra.Command {
	var dryRun bool
	cmd := onNode(&cobra.Command{
		Use:   "drain ID",
		Short: "Move every replica off a node",
		Long: `Cordon a node, move its replicas to others, and wait until it holds none, on its disk
too if it is up. Each stays until its successor is in sync, and clients go on meanwhile.
The node may be down, or removed. If a replica has nowhere to go, nothing is changed.

The moves go on after an interrupt, and the command can be repeated.`,
		Example: `  strake cluster drain 3 --dry-run --bootstrap-server localhost:9092
  strake cluster drain 3 --bootstrap-server localhost:9092`,
	}, func(cmd *cobra.Command, o *operator, _ operate.Status, node operate.Node) error {
		if dryRun {
			return showDrain(cmd, o, node)
		}
		if err := o.set(cmd.Context(), node.ID, operate.Drained, true); err != nil {
			return adviseOnDrain(err)
		}
		notef(cmd, "draining node %d, which has %s", node.ID, countOf(node.Replicas, "replica"))
		err := awaitDrained(cmd, o, node)
		if errors.Is(err, context.Canceled) {
			return advised{err, "The moves go on. Repeat the command to wait for them."}
		}
		return err
	})
	addDryRunFlag(cmd, &dryRun)
	return cmd
}

func adviseOnDrain(err error) error {
	if errors.Is(err, kerr.InvalidReplicationFactor) {
		return advised{err, "Nothing was changed. Join or uncordon another node first, or, if the partition is a topic's, give it fewer replicas."}
	}
	return err
}

func showDrain(cmd *cobra.Command, o *operator, node operate.Node) error {
	moves, err := o.planDrain(cmd.Context(), node.ID)
	if err != nil {
		return adviseOnDrain(err)
	}
	notef(cmd, "would cordon node %d and start %s", node.ID, countOf(len(moves), "move"))
	if len(moves) == 0 {
		return nil
	}
	table := newTable(cmd.OutOrStdout())
	fmt.Fprintln(table, "PARTITION\tFROM\tTO")
	for _, m := range moves {
		fmt.Fprintf(table, "%s\t%s\t%s\n", nameInCell(operate.Name(m.Topic, m.Index)), idList(m.From), idList(m.To))
	}
	return table.Flush()
}

// awaitDrained outlasts a failover and the restart of the node that it asks, up to the timeout.
func awaitDrained(cmd *cobra.Command, o *operator, before operate.Node) error {
	ctx, bar := cmd.Context(), newProgress(cmd, "draining")
	bar.isCount = true
	defer bar.clear()
	least, movedAt, heardAt := before.Replicas, time.Now(), time.Now()
	for ; ctx.Err() == nil; _ = pause.For(ctx, drainPoll) {
		status, err := o.changeableStatus(ctx)
		if _, isSilent := errors.AsType[unanswered](err); (isSilent || errors.Is(err, errNoQuorum)) && time.Since(heardAt) < o.timeout {
			continue
		}
		if err != nil {
			return err
		}
		heardAt = time.Now()
		node, _ := findNode(status, before.ID) // One that is removed and has nothing is not listed.
		if isDrained(node) {
			bar.clear()
			noteDrained(cmd, before.ID, node)
			return nil
		}
		if !node.Cordoned && node.State != operate.Removed {
			return fmt.Errorf("node %d has been uncordoned meanwhile, and has %s", node.ID, countOf(node.Replicas, "replica"))
		}
		bar.update(int64(max(before.Replicas-node.Replicas, 0)), int64(before.Replicas))
		if node.Replicas < least {
			least, movedAt = node.Replicas, time.Now()
		}
		if time.Since(movedAt) > drainPatience {
			movedAt = time.Now()
			bar.clear()
			notef(cmd, "%s", drainDelay(status, node))
			if err := o.set(ctx, node.ID, operate.Drained, true); err != nil && ctx.Err() == nil {
				notef(cmd, "warning: %v", err)
			}
		}
	}
	return ctx.Err()
}

func isDrained(node operate.Node) bool {
	return node.Replicas == 0 && node.State != operate.Unreachable && (node.Stored == nil || *node.Stored == 0)
}

func noteDrained(cmd *cobra.Command, id int32, node operate.Node) {
	if node.Stored == nil {
		notef(cmd, "node %d has no replica any more; it is not up, so its disk is as it was", id)
	} else {
		notef(cmd, "node %d holds nothing", id)
	}
}

// drainDelay names a partition with no leader before any other, since that one needs the operator.
func drainDelay(status operate.Status, node operate.Node) string {
	left := slices.DeleteFunc(status.Troubled, func(p operate.Partition) bool { return !slices.Contains(p.Replicas, node.ID) })
	switch {
	case node.Replicas == 0:
		return fmt.Sprintf("waiting for node %d to remove its logs from its disk", node.ID)
	case len(left) == 0:
		return fmt.Sprintf("%s left, and none is moving", countOf(node.Replicas, "replica"))
	}
	p := left[max(slices.IndexFunc(left, func(p operate.Partition) bool { return p.Leader == operate.None }), 0)]
	return fmt.Sprintf("%s left, such as %s (in sync: %s; %s)", countOf(node.Replicas, "replica"), troubledName(p), idList(p.InSync), troubleOf(p))
}
