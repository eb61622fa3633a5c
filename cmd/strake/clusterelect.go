package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/internal/operate"
)

type electCommand struct{ all, dryRun bool }

func newElectCommand() *cobra.Command {
	var e electCommand
	cmd := operating(&cobra.Command{
		Use:   "elect {PARTITION... | --all}",
		Short: "Give a leader to partitions that have no safe one, and accept the loss",
		Long: `Give a leader to partitions that have none, because no replica that is up is known to have
every committed record. What the new leader lacks is lost for good: the other replicas
drop it when they return. So first bring back every node that can be.

Name partitions as 'strake cluster status' does. For "(coordinator)" the loss is of
groups' offsets and of transactions' states. A partition that has a leader is left alone.`,
		Example: `  strake cluster elect --all --dry-run --bootstrap-server localhost:9092
  strake cluster elect orders-0 '(coordinator)' --bootstrap-server localhost:9092`,
		Args: func(_ *cobra.Command, args []string) error {
			if e.all == (len(args) > 0) {
				return errors.New("want either partitions, such as orders-0, or --all")
			}
			return nil
		},
	}, e.run)
	cmd.Flags().BoolVar(&e.all, "all", false, "take every partition that has no leader")
	addDryRunFlag(cmd, &e.dryRun)
	return cmd
}

func (e *electCommand) run(cmd *cobra.Command, o *operator, names []string) error {
	status, err := o.changeableStatus(cmd.Context())
	if err != nil {
		return err
	}
	chosen, err := chooseLeaderless(status, names)
	if err != nil {
		return err
	}
	if len(chosen) == 0 {
		notef(cmd, "every partition has a leader")
		return nil
	}
	var electable []operate.Partition
	for _, p := range chosen {
		if p.Candidate == nil {
			notef(cmd, "%s cannot have a leader: none of its replicas is up and open", troubledName(p))
			err = errReported
		} else {
			notef(cmd, "%s", e.describeLoss(p))
			electable = append(electable, p)
		}
	}
	if e.dryRun || len(electable) == 0 {
		return err
	}
	if failure := elect(cmd, o, electable); failure != nil {
		return failure
	}
	return err
}

// chooseLeaderless returns all of them for no names.
func chooseLeaderless(status operate.Status, names []string) (chosen []operate.Partition, err error) {
	unmatched := map[string]bool{}
	for _, name := range names {
		unmatched[name] = true
	}
	for _, p := range status.Troubled {
		if name := operate.Name(p.Topic, p.Index); p.Leader == operate.None && (len(names) == 0 || unmatched[name]) {
			chosen = append(chosen, p)
			delete(unmatched, name)
		}
	}
	if len(unmatched) > 0 {
		return nil, fmt.Errorf("nothing was changed, since these have a leader or do not exist: %q", slices.Sorted(maps.Keys(unmatched)))
	}
	return chosen, nil
}

func (e *electCommand) describeLoss(p operate.Partition) string {
	leader := *p.Candidate
	end, isKnown := p.LogEnds[leader]
	lost := "whatever records it lacks"
	switch {
	case p.Topic == operate.Coordinator:
		lost = "whatever it lacks of groups' offsets and transactions' states"
	case isKnown:
		lost = fmt.Sprintf("any records from offset %d on", end)
	}
	text := fmt.Sprintf("%s: node %d %s, which drops %s", troubledName(p), leader, tense(e.dryRun, "is to lead", "would lead"), lost)
	for _, other := range p.Replicas {
		if theirs, has := p.LogEnds[other]; has && isKnown && theirs > end {
			text += fmt.Sprintf("; node %d has %d more", other, theirs-end)
		}
	}
	if len(p.Safe) > 0 {
		text += "; with " + anyOf(p.Safe) + " back, nothing would be lost"
	}
	return text
}

func elect(cmd *cobra.Command, o *operator, partitions []operate.Partition) error {
	outcomes, err := o.electUnclean(cmd.Context(), partitions)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		switch outcome := outcomes[operate.Name(p.Topic, p.Index)]; {
		case outcome == nil:
			notef(cmd, "%s has a leader", troubledName(p))
		case errors.Is(outcome, kerr.ElectionNotNeeded):
			notef(cmd, "%s has got a leader meanwhile", troubledName(p))
		default:
			notef(cmd, "%s: %v", troubledName(p), outcome)
			err = errReported
		}
	}
	return err
}
