package offsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/strake/strake/broker/internal/peer"
	pb "github.com/strake/strake/broker/offsets/offsetspb"
)

// A refusal is an error that the request caused, with its HTTP status.
type refusal struct {
	error
	status int
}

func refusef(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

func statusOf(err error) int {
	if r, refused := errors.AsType[refusal](err); refused {
		return r.status
	}
	switch {
	case errors.Is(err, ErrUnknownGroup), errors.Is(err, peer.ErrUnknownTopic):
		return http.StatusNotFound
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	}
	return http.StatusBadGateway
}

// maxNameBytes keeps a name within the length field that Kafka's protocol has for it.
const maxNameBytes = 1<<15 - 1

func checkName(field, name string) error {
	switch {
	case name == "":
		return refusef(http.StatusBadRequest, "%s is missing", field)
	case len(name) > maxNameBytes:
		return refusef(http.StatusBadRequest, "%s has more than %d bytes", field, maxNameBytes)
	}
	return nil
}

func (s *service) checkCluster(field, name string) error {
	if err := checkName(field, name); err != nil {
		return err
	}
	if _, known := s.Clusters[name]; !known {
		return refusef(http.StatusNotFound, "unknown cluster %q: there are %q", name, slices.Sorted(maps.Keys(s.Clusters)))
	}
	return nil
}

func checkStore(field string, store pb.ConsumerOffsetStore) error {
	switch store {
	case brokerStore, selfManaged:
		return nil
	case pb.ConsumerOffsetStore_CONSUMER_OFFSET_STORE_KAFKA_8:
		return refusef(http.StatusBadRequest, "%s is %v, which keeps offsets in ZooKeeper, and that is not supported", field, store)
	}
	return refusef(http.StatusBadRequest, "%s is %v: want %v, or in a sync %v", field, store, brokerStore, selfManaged)
}

// checkGroup checks a request about the offsets that a cluster keeps.
func (s *service) checkGroup(cluster, group string, store pb.ConsumerOffsetStore) error {
	err := cmp.Or(s.checkCluster("cluster_name", cluster), checkStore("offset_store", store), checkName("group_name", group))
	if err == nil && store == selfManaged {
		err = refusef(http.StatusBadRequest, "offset_store is %v, and no cluster knows the offsets that a consumer keeps", store)
	}
	return err
}
