package broker_test

import (
	"context"
	"fmt"
	"os"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/record"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	dir, err := os.MkdirTemp("", "data")
	check(err)
	defer os.RemoveAll(dir)

	catalog, err := broker.Open(dir, broker.Options{Self: broker.Node{ID: 1, Host: "localhost", Port: 9092}})
	check(err)
	defer catalog.Close()

	_, err = catalog.Create(broker.NewTopic{Name: "orders", Partitions: 2, Settings: map[string]string{"retention.ms": "86400000"}})
	check(err)
	orders, err := catalog.Log("orders", 1)
	check(err)
	_, err = orders.Append(record.Record{Value: []byte("one")})
	check(err)

	m, err := catalog.Metadata(context.Background(), broker.MetadataRequest{Topics: []string{"orders"}, Detailed: true})
	check(err)
	for _, p := range m.Topics[0].Partitions {
		fmt.Printf("partition %d: leader %s:%d, %d bytes\n", p.ID, p.Leader.Host, p.Leader.Port, p.Log.Bytes)
	}
	// Output:
	// partition 0: leader localhost:9092, 0 bytes
	// partition 1: leader localhost:9092, 71 bytes
}
