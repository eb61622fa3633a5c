package main

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
)

type serveCommand struct {
	options    server.Options
	autoCreate bool
	useVolume  bool
	volume     log.VolumeOptions
	offsets    offsetService
	security   securityFlags
	cluster    clusterFlags
}

func newServeCommand() *cobra.Command {
	var s serveCommand
	cmd := oneDir(&cobra.Command{
		Use:   "serve DIR",
		Short: "Run a Kafka broker on a data directory, alone or in a cluster",
		Long: `Run a Kafka broker on a data directory, which is created if need be,
until SIGTERM or Ctrl-C. Topics, transactions and consumer groups work with any
Kafka client. Over HTTP it answers /topics, /metrics and /healthz, and the offset
API: /getConsumerOffsetInfo, /listGroup, /groupSubscription and /offsetSync.

It is one node, unless --voters or --join makes it a node of a cluster. Such a
directory then starts as that node, with or without them. --nodes runs a whole
cluster in this process, to try one out.

The directory must be Strake's own: Kafka's data directory is refused.

Its logs share one journal, so that one sync serves them all and idle partitions
hold no files open. After a kill or a power loss, start and stop the broker before
Kafka or an earlier release gets the directory.

Without --users, whoever reaches its ports can read, write and delete everything.
Without --tls-cert, nothing is encrypted. Changes to their files need no restart.`,
		Example: `  strake serve data
  strake serve data --nodes 3
  strake serve d1 --node-id 1 --listen 127.0.0.1:9091 --http 127.0.0.1:8081 \
    --voters 1@127.0.0.1:9191,2@127.0.0.1:9192,3@127.0.0.1:9193
  strake serve data --sync 100ms --num-partitions 3 --retention 7d
  strake serve data --listen 0.0.0.0:9092 --advertise kafka.example.com:9092 \
    --tls-cert cert.pem --tls-key key.pem --users users`,
		RunE: func(cmd *cobra.Command, args []string) error { return s.run(cmd, args[0]) },
	})
	o, flags := &s.options, cmd.Flags()
	flags.StringVar(&o.Listen, "listen", "127.0.0.1:9092", "serve Kafka's protocol on `HOST:PORT`")
	flags.StringVar(&o.Advertise, "advertise", "", "tell clients to connect to `HOST:PORT` (default: the one listened on)")
	flags.StringVar(&o.HTTP, "http", "127.0.0.1:8080", "serve HTTP on `HOST:PORT`, or not at all if empty")
	addFlag(cmd, &o.Catalog.Log.Sync, parseSync, "sync", "always", "`WHEN` to sync: always, never, or within a duration such as 100ms", "always", "never")
	addFlag(cmd, &o.MaxConnections, parseCount, "max-connections", "4096", "refuse more than `N` connections at once on each port")
	addFlag(cmd, &o.RequestMemory, sizeBetween(1<<20, math.MaxInt64), "request-memory", "512MiB", "hold at most this `SIZE` of requests and responses over all connections")
	addFlag(cmd, &o.OffsetsRetention, parseInterval, "offsets-retention", "", "drop a group's offsets that no member has used for this `DURATION`, such as 7d (default: keep them)")
	s.addCatalogFlags(cmd)
	s.addVolumeFlags(cmd)
	s.security.addFlags(cmd)
	s.cluster.addFlags(cmd, &s.options)
	s.offsets.addFlags(cmd)
	return cmd
}

func (s *serveCommand) addCatalogFlags(cmd *cobra.Command) {
	c := &s.options.Catalog
	cmd.Flags().BoolVar(&s.autoCreate, "auto-create-topics", true, "create a topic when a client asks for it")
	addFlag(cmd, &c.Self.ID, parseNodeID, "node-id", "", "be the broker with this `ID`, which a directory keeps (default: the directory's, or 0 for a new one)")
	addFlag(cmd, &c.Partitions, parseCount, "num-partitions", "1", "give a topic `N` partitions by default")
	addFlag(cmd, &c.ReplicationFactor, parseCount, "default-replication-factor", "", "give a partition `N` replicas by default (default 3 in a cluster of three or more, else one on each node)")
	addFlag(cmd, &c.MaxPartitions, parseCount, "max-partitions", "", "refuse more than `N` partitions in all (default 100000, or 4000 with --volume=false)")
	addFlag(cmd, &c.Log.SegmentBytes, parseStoredSize, "segment-bytes", "1GiB", "by default, start a new segment at this `SIZE`")
	addFlag(cmd, &c.Log.Retention.Age, zeroKeepsNone(parseDuration), "retention", "", "by default, drop segments older than this `DURATION`, such as 7d")
	addFlag(cmd, &c.Log.Retention.Bytes, zeroKeepsNone(parseSize), "retention-bytes", "", "by default, drop a partition's segments while at least this `SIZE` is left")
	addFlag(cmd, &c.TierURL, parseTierURL, "tier", "", "tier the topics that set remote.storage.enable to the store at this `URL`: file:///path or s3://bucket/prefix")
	addFlag(cmd, &s.options.CleanInterval, parseInterval, "clean-interval", "30s", "apply retention and compaction once in this `DURATION`")
}

func (s *serveCommand) addVolumeFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&s.useVolume, "volume", true, "have all logs share one journal; with --volume=false each syncs alone and stays open")
	addFlag(cmd, &s.volume.JournalBytes, sizeBetween(16<<10, 512<<20), "journal-bytes", "",
		"keep the journal within this `SIZE` (default 128MiB, or a sixteenth of a disk under 2GiB)")
	addFlag(cmd, &s.volume.MaxAwake, parseCount, "max-awake", "",
		"keep the files of at most `N` logs open (default: a ninth of 'ulimit -n', and at most 8192)")
}

func (s *serveCommand) run(cmd *cobra.Command, dir string) error {
	if s.useVolume {
		s.options.Catalog.Volume = &s.volume
	} else if s.volume != (log.VolumeOptions{}) {
		return usagef("--journal-bytes and --max-awake are for a volume, and --volume=false turns that off")
	}
	if err := s.offsets.parse(); err != nil {
		return err
	}
	s.options.Catalog.NoAutoCreate = !s.autoCreate
	s.options.Catalog.UseStoredID = !cmd.Flags().Changed("node-id")
	s.options.Catalog.Log.Tier.Open = openStore // A log that has a store needs it without --tier too.
	s.options.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	if err := s.security.apply(&s.options); err != nil {
		return err
	}
	if err := s.cluster.apply(cmd, &s.options); err != nil {
		return err
	}
	// The broker's heap is so small that the collector would run many times a second. This is
	// never touched, and so takes no memory itself.
	defer runtime.KeepAlive(make([]byte, 32<<20))
	nodes, err := s.start(cmd.Context(), dir)
	switch {
	case errors.Is(err, log.ErrInvalidOptions):
		return usageError{err}
	case errors.Is(err, context.Canceled):
		return nil
	case err != nil:
		return err
	}
	if err := errors.Join(s.serve(cmd.Context(), nodes), s.close(nodes)); err != nil {
		return err
	}
	s.options.Logger.Info("stopped")
	return nil
}

func (s *serveCommand) start(ctx context.Context, dir string) (server.Nodes, error) {
	if s.cluster.nodes > 0 {
		return server.StartNodes(ctx, dir, s.cluster.nodes, s.options)
	}
	running, err := server.Start(dir, s.options)
	return server.Nodes{running}, err
}

// serve returns when ctx is done, or every node has stopped by itself.
func (s *serveCommand) serve(ctx context.Context, nodes server.Nodes) (err error) {
	for _, running := range nodes {
		if err := s.offsets.mount(running); err != nil {
			return err
		}
		where := []any{"kafka", running.Addr(), "http", running.HTTPAddr(), "dir", running.Catalog().Dir()}
		if address := running.ClusterAddr(); address != "" {
			where = append(where, "node", running.Catalog().Options().Self.ID, "cluster", address)
		}
		s.options.Logger.Info(s.security.serving(), where...)
	}
	for _, running := range nodes {
		err = errors.Join(err, running.Wait(ctx))
	}
	return err
}

// close has a node hand its partitions over, unless the whole cluster is here.
func (s *serveCommand) close(nodes server.Nodes) error {
	if s.cluster.nodes > 0 {
		return nodes.Close()
	}
	return nodes[0].Close()
}
