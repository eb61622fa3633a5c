//go:build kafka

package oracle

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestApiVersions(t *testing.T) {
	compareVersions(t, kmsg.ApiVersions, func(s *session, v int16) {
		ask(s, "a client's name", &kmsg.ApiVersionsRequest{Version: v, ClientSoftwareName: "oracle", ClientSoftwareVersion: "1.0"})
	})
}

func TestVersionsThatNeitherBrokerHas(t *testing.T) {
	compare(t, func(s *session) {
		ask(s, "a version from the future", &kmsg.MetadataRequest{Version: 100})
		ask(s, "a version before record batches", &kmsg.FetchRequest{Version: 3})
	})
}

func TestFindCoordinator(t *testing.T) {
	compareVersions(t, kmsg.FindCoordinator, func(s *session, v int16) {
		find := func(label string, kind int8, key string) {
			ask(s, label, &kmsg.FindCoordinatorRequest{Version: v, CoordinatorType: kind, CoordinatorKey: key, CoordinatorKeys: []string{key}})
		}
		find("a group", 0, s.name("g"))
		find("a transactional id", 1, s.name("x"))
	})
}

func TestANewTopicIsEmpty(t *testing.T) {
	compare(t, func(s *session) {
		topic := s.createTopic("t", 2, "retention.ms", "86400000")
		ends := kmsg.ListOffsetsRequestTopic{Topic: topic.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: 1, Timestamp: -1}}}
		ask(s, "a new topic", &kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{ends}})
		ask(s, "a new topic", &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic.name}}})
	})
}
