//go:build kafka

package oracle

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/wire"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/interop"
	"github.com/strake/strake/internal/users"
	"github.com/strake/strake/log"
)

// nodeID is the id of both brokers.
const nodeID = 1

// A pair is a Kafka and a Strake that are set up alike. They start at their first use.
type pair struct {
	kafkaSettings []string
	// strakeUsers, unless nil, has the password of each user.
	strakeUsers   map[string]string
	strakeOptions server.Options
	// warmUp, unless nil, runs once against each.
	warmUp func(*session)

	once          sync.Once
	err           error
	kafka, strake string // addresses
}

var plain = &pair{warmUp: awaitCoordinators}

// cleanups run in reverse order when the tests have ended.
var cleanups struct {
	sync.Mutex
	list []func() error
}

func atExit(cleanup func() error) {
	cleanups.Lock()
	defer cleanups.Unlock()
	cleanups.list = append(cleanups.list, cleanup)
}

func (p *pair) start() error {
	dir, err := os.MkdirTemp("", "oracle")
	if err != nil {
		return err
	}
	atExit(func() error { return os.RemoveAll(dir) })

	opts := p.strakeOptions
	opts.Catalog.Self = broker.Node{ID: nodeID}
	opts.Catalog.Volume = &log.VolumeOptions{}
	for name, password := range p.strakeUsers {
		opts.UsersFile = filepath.Join(dir, "users")
		if err := addUser(opts.UsersFile, name, password); err != nil {
			return err
		}
	}
	strake, err := server.Start(filepath.Join(dir, "strake"), opts)
	if err != nil {
		return err
	}
	atExit(strake.Close)

	kafka, err := interop.NewBroker(dir, p.kafkaSettings...)
	if err != nil {
		return err
	}
	atExit(func() error { kafka.Kill(); return nil })
	if err := kafka.Start(context.Background()); err != nil {
		return err
	}
	p.kafka, p.strake = kafka.Addr, strake.Addr()
	if p.warmUp == nil {
		return nil
	}
	return errors.Join(play(p.kafka, "warm-up", p.warmUp).failure(), play(p.strake, "warm-up", p.warmUp).failure())
}

func addUser(path, name, password string) error {
	user, err := users.New(name, password, false)
	if err != nil {
		return err
	}
	return users.Update(path, func(file *users.File) error {
		file.Put(user)
		return nil
	})
}

// awaitCoordinators has Kafka create and load its two internal topics.
func awaitCoordinators(s *session) {
	for kind := range int8(2) {
		await(s, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "any", CoordinatorType: kind},
			func(r *kmsg.FindCoordinatorResponse) bool { return r.ErrorCode == 0 })
	}
	await(s, &kmsg.OffsetFetchRequest{Version: 7, Group: "any"},
		func(r *kmsg.OffsetFetchResponse) bool { return r.ErrorCode == 0 })
	await(s, &kmsg.InitProducerIDRequest{Version: 1, TransactionalID: new(s.name("id")), TransactionTimeoutMillis: 60_000},
		func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode == 0 })
}

func TestMain(m *testing.M) {
	var err error
	if listed, err = readDifferences("../../../docs/differences.md"); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	status := m.Run()
	var problems []error
	for i := range cleanups.list {
		problems = append(problems, cleanups.list[len(cleanups.list)-1-i]())
	}
	if ranEverything() {
		problems = append(problems, listed.checkAllOccurred(), checkCoverage())
	}
	if err := errors.Join(problems...); err != nil {
		fmt.Printf("FAIL:\n%v\n", err)
		status = 1
	}
	os.Exit(status)
}

func ranEverything() bool {
	for _, name := range []string{"test.run", "test.skip", "test.list"} {
		if flag.Lookup(name).Value.String() != "" {
			return false
		}
	}
	return true
}

type requestVersion struct {
	key     kmsg.Key
	version int16
}

// compared has a key for each requestVersion that both brokers were asked.
var compared sync.Map

func checkCoverage() error {
	var gaps []error
	for _, api := range wire.Versions() {
		var missing []int16
		for v := api.MinVersion; v <= api.MaxVersion; v++ {
			if _, ok := compared.Load(requestVersion{kmsg.Key(api.ApiKey), v}); !ok {
				missing = append(missing, v)
			}
		}
		if missing != nil {
			gaps = append(gaps, fmt.Errorf("no scenario compares %s at versions %v", kmsg.NameForKey(api.ApiKey), missing))
		}
	}
	return errors.Join(gaps...)
}
