// Example keeps a replicated list of lines in three processes on loopback, each
// a hashicorp/raft node with a raftstore. It restarts a node that dies.
//
//	go run ./log/raftstore/example
//	curl -L -d hello http://127.0.0.1:7400/entries
//	curl http://127.0.0.1:7401/entries
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	var c cluster
	flag.StringVar(&c.dir, "dir", "", "keep the data in this `directory`, instead of a temporary one")
	flag.IntVar(&c.port, "port", 7400, "the first of six ports: three for HTTP, then three for Raft")
	id := flag.Int("node", -1, "run only this node, 0 to 2, until standard input ends")
	flag.Parse()
	if flag.NArg() > 0 || *id < -1 || *id >= nodes || *id >= 0 && c.dir == "" || c.port < 1 || c.port > 1<<16-2*nodes {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(c, *id); err != nil {
		fmt.Fprintln(os.Stderr, "example:", err)
		os.Exit(1)
	}
}

func run(c cluster, id int) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if id >= 0 {
		go func() { // a node does not outlive the process that started it
			_, _ = io.Copy(io.Discard, os.Stdin)
			stop()
		}()
		return runNode(ctx, c, id)
	}
	if c.dir == "" {
		if c.dir, err = os.MkdirTemp("", "strake-raft-"); err != nil {
			return err
		}
		defer os.RemoveAll(c.dir)
	}
	return c.supervise(ctx)
}
