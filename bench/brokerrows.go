package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/strake/strake/bench/internal/report"
)

const (
	streamPartitions = 50
	manyClients      = 32
	clusterNodes     = 3
)

// withBrokerDigests adds the brokers' rows to the digests of the others.
func withBrokerDigests(all map[string]report.Digest) map[string]report.Digest {
	for _, id := range idsOfRows((&lab{}).brokerRows(), (&lab{}).clusterRows()) {
		all[id] = report.Digest{Named: true, Measures: []string{"", "p50", "p99", brokerTimeMeasure}}
	}
	all["cluster-busy"] = report.Digest{Named: true, Measures: []string{falseFailovers}}
	all["cluster-restart"] = report.Digest{Named: true, Measures: []string{failedWrites, longestPause}}
	all["cluster-partitions"] = report.Digest{Own: true, Measures: []string{failoverMeasure, idleTimeMeasure}}
	return all
}

func idsOfRows(rows ...[]row) []string { return idsOf([]section{{rows: slices.Concat(rows...)}}) }

// contest returns a row in which each contender does the same.
func (l *lab) contest(id, title string, contenders []contender, trial func(*site) ([]figure, error), goals ...report.Target) row {
	r := row{id: id, title: title, rounds: l.brokers.rounds, targets: goals}
	for _, c := range contenders {
		r.subjects = append(r.subjects, l.onSharedSite(id, c, trial))
	}
	return r
}

func (l *lab) brokerRows() (rows []row) {
	for _, w := range []workload{
		streaming(1), streaming(streamPartitions), requesting(1), requesting(manyClients),
		delivering("deliver-1", 1), delivering("deliver-1000", l.brokers.watched),
	} {
		speed := func(times float64) report.Target {
			return report.Target{Key: report.Key{Subject: kafkaName, Measure: w.judgedBy}, Bound: times}
		}
		quicker := speed(1.5)
		quicker.Either = true
		cheaper := report.Target{Key: report.Key{Subject: kafkaName, Measure: brokerTimeMeasure}, Bound: 2, Either: true}
		rows = append(rows,
			l.contest("broker-"+w.id+"-synced", w.title+", synced, against unsynced Kafka", l.contenders(1, "always", false), l.serves(w), speed(1)),
			l.contest("broker-"+w.id+"-unsynced", w.title+", unsynced", l.contenders(1, "never", false), l.serves(w), quicker, cheaper),
		)
	}
	return rows
}

func (l *lab) clusterRows() (rows []row) {
	for _, w := range []workload{streaming(streamPartitions), requesting(1), requesting(manyClients)} {
		rows = append(rows,
			l.contest("cluster-"+w.id+"-unsynced", w.title+", unsynced",
				l.contenders(clusterNodes, "never", false), l.serves(w), faster(1.5, kafkaName)),
			l.contest("cluster-"+w.id+"-synced", w.title+", synced, against Kafka with `flush.messages=1`",
				l.contenders(clusterNodes, "always", true), l.serves(w), faster(5, kafkaName)),
		)
	}
	return rows
}

func (l *lab) troubleRows() []row {
	defaults := l.contenders(clusterNodes, "always", false)
	restart := l.contest("cluster-restart", "A rolling restart under load", defaults, l.restarts,
		atMost(0, strake, failedWrites), atMost(time.Second.Seconds(), strake, longestPause))
	busy := l.contest("cluster-busy", "A stream while other work fills the cores", defaults, l.staysPut, atMost(0, strake, falseFailovers))
	restart.once, busy.once = true, true
	return []row{
		l.contest("cluster-failover", "From `kill -9` of a leader to the next acknowledged write", defaults, l.failsOver(false), faster(3, kafkaName)),
		l.contest("cluster-failover-controller", "The same when that node is the controller too", defaults, l.failsOver(true), faster(3, kafkaName)),
		restart,
		// Last, since a killed Kafka would have all of this stream to recover.
		busy,
	}
}

func (l *lab) partitionRows() []row {
	const shareOfACore = 0.05
	few, many := l.holds(l.brokers.held/10, false), l.holds(l.brokers.held, true)
	return []row{{
		id: "cluster-partitions", title: fmt.Sprintf("%d partitions with three replicas", l.brokers.held), once: true,
		subjects: []subject{few, many},
		targets:  targets(within(12, many.name, failoverMeasure), atMost(shareOfACore, many.name, idleTimeMeasure)),
	}}
}
