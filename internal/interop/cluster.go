package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/strake/strake/internal/ports"
)

// serverJVM has the heap and the collector that Kafka's start script gives a broker. Its compiler
// threads never end, so that their processor time can be read.
var serverJVM = []string{
	"-server", "-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-XX:-UseDynamicNumberOfCompilerThreads",
}

// clusterID can be the same for every cluster, since no node is told of another's ports.
const clusterID = "c3RyYWtlLWJlbmNobWFyaw"

// NewCluster formats n nodes under dir, with the ids 1 to n, each a broker and a controller. They
// have Kafka's default settings and a JVM that is set up for speed. Start them all at once, since
// none is ready before a majority runs.
func NewCluster(ctx context.Context, dir string, n int) ([]*Broker, error) {
	addrs := make([]string, 2*n)
	for i := range addrs {
		addr, err := ports.Next()
		if err != nil {
			return nil, err
		}
		addrs[i] = addr
	}
	controllers := addrs[n:]
	var voters []string
	for i, addr := range controllers {
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, addr))
	}
	var brokers []*Broker
	var formatting errgroup.Group
	for i, addr := range addrs[:n] {
		home := filepath.Join(dir, fmt.Sprint("node-", i+1))
		b := &Broker{Addr: addr, DataDir: home, properties: home + ".properties", jvm: serverJVM}
		brokers = append(brokers, b)
		formatting.Go(func() error {
			return b.format(ctx,
				fmt.Sprint("node.id=", i+1),
				"process.roles=broker,controller",
				"log.dirs="+b.DataDir,
				"listeners=PLAINTEXT://"+addr+",CONTROLLER://"+controllers[i],
				"controller.listener.names=CONTROLLER",
				"controller.quorum.voters="+strings.Join(voters, ","),
			)
		})
	}
	return brokers, formatting.Wait()
}

func (b *Broker) format(ctx context.Context, settings ...string) error {
	if err := os.WriteFile(b.properties, []byte(strings.Join(settings, "\n")+"\n"), 0o644); err != nil {
		return err
	}
	cmd, err := java(ctx, smallJVM, "kafka.tools.StorageTool", "format", "--config", b.properties, "--cluster-id="+clusterID)
	if err != nil {
		return err
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("formatting %s: %w\n%s", b.DataDir, err, output)
	}
	return nil
}
