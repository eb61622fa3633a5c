package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/strake/strake/internal/operate"
)

func newStatusCommand() *cobra.Command {
	var asJSON bool
	cmd := operating(&cobra.Command{
		Use:   "status",
		Short: "Show the nodes, and the partitions that need attention",
		Long: `Show the nodes, and the partitions that have no leader, are short of replicas in sync,
or are moving. The logs of the groups and the transactions count as one partition,
"(coordinator)".

Without a quorum it shows what the node last knew, says so, and exits with 1.`,
		Example: `  strake cluster status --bootstrap-server localhost:9092
  strake cluster status --json --bootstrap-server localhost:9092`,
		Args: cobra.NoArgs,
	}, func(cmd *cobra.Command, o *operator, _ []string) error {
		status, err := o.status(cmd.Context())
		if err != nil {
			return err
		}
		if asJSON {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(status)
		} else {
			err = printStatus(cmd.OutOrStdout(), status)
		}
		if err == nil && !status.Quorum {
			err = fmt.Errorf("node %d reaches no quorum, so this is what it last knew", status.AnsweredBy)
		}
		return err
	})
	addJSONFlag(cmd, &asJSON)
	return cmd
}

func printStatus(w io.Writer, status operate.Status) error {
	table := newTable(w)
	fmt.Fprintln(table, "NODE\tADDRESS\tRACK\tSTATE\tREPLICAS\tLEADERS\tROLES")
	for _, n := range status.Nodes {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%d\t%d\t%s\n", n.ID, nameInCell(cmp.Or(n.Address, "-")), nameInCell(cmp.Or(n.Rack, "-")),
			nameInCell(string(n.State)), n.Replicas, n.Leaders, rolesOf(status, n))
	}
	if len(status.Troubled) == 0 {
		fmt.Fprintf(table, "\n%s, with every replica in sync\n", countOf(status.Partitions, "partition"))
		return table.Flush()
	}
	fmt.Fprintf(table, "\n%s, and %d to watch:\n", countOf(status.Partitions, "partition"), len(status.Troubled))
	fmt.Fprintln(table, "PARTITION\tLEADER\tREPLICAS\tIN SYNC\tNOTE")
	for _, p := range status.Troubled {
		leader := "-"
		if p.Leader != operate.None {
			leader = fmt.Sprint(p.Leader)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", troubledName(p), leader, idList(p.Replicas), idList(p.InSync), troubleOf(p))
	}
	return table.Flush()
}

func rolesOf(status operate.Status, n operate.Node) string {
	var roles []string
	for _, role := range []struct {
		name string
		has  bool
	}{
		{"alone", status.Alone}, {"voter", n.Voter && !status.Alone}, {"controller", n.ID == status.Controller},
		{"coordinator", n.ID == status.Coordinator}, {"cordoned", n.Cordoned},
	} {
		if role.has {
			roles = append(roles, role.name)
		}
	}
	return cmp.Or(strings.Join(roles, ","), "-")
}

func troubleOf(p operate.Partition) string {
	var notes []string
	isMissing := func(id int32) bool { return !slices.Contains(p.InSync, id) }
	switch {
	case p.Leader == operate.None && len(p.Safe) > 0:
		notes = append(notes, "no leader: waits for "+anyOf(p.Safe))
	case p.Leader == operate.None:
		notes = append(notes, "no leader, and no replica is known to have every record")
	case len(p.InSync) < p.MinInSync:
		notes = append(notes, fmt.Sprintf("takes no acks=all: needs %d in sync", p.MinInSync))
	case p.MovingTo == nil && slices.ContainsFunc(p.Replicas, isMissing):
		notes = append(notes, "short of replicas")
	}
	if p.MovingTo != nil {
		notes = append(notes, "moving to "+idList(p.MovingTo))
	}
	return strings.Join(notes, "; ")
}

func troubledName(p operate.Partition) string { return nameInCell(operate.Name(p.Topic, p.Index)) }

func idList(ids []int32) string {
	return cmp.Or(strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ","), "-")
}

func anyOf(ids []int32) string { return "node " + strings.ReplaceAll(idList(ids), ",", " or ") }
