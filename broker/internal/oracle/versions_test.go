//go:build kafka

package oracle

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestApiVersions(t *testing.T) {
	compareVersions(t, kmsg.ApiVersions, func(s *session, v int16) {
		ask(s, "a client's name", &kmsg.ApiVersionsRequest{Version: v, ClientSoftwareName: "oracle", ClientSoftwareVersion: "1.0"})
		for _, name := range []string{"", "two words", "-dash", "dot."} {
			ask(s, "an odd client name", &kmsg.ApiVersionsRequest{Version: v, ClientSoftwareName: name, ClientSoftwareVersion: "1.0"})
		}
	})
}

func TestVersionsThatNeitherBrokerHas(t *testing.T) {
	compare(t, func(s *session) {
		ask(s, "a future version", &kmsg.ApiVersionsRequest{Version: 99, ClientSoftwareName: "oracle", ClientSoftwareVersion: "1.0"})
		ask(s, "a future version", &kmsg.MetadataRequest{Version: 99})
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
		find("an empty key", 0, "")
		find("an empty key", 1, "")
		find("a share group's key", 2, s.name("g"))
		find("an unknown key type", 9, s.name("g"))
		ask(s, "two keys", &kmsg.FindCoordinatorRequest{Version: v, CoordinatorKeys: []string{"a", "b"}})
		ask(s, "no keys", &kmsg.FindCoordinatorRequest{Version: v})
		ask(s, "a repeated name", &kmsg.FindCoordinatorRequest{Version: v, CoordinatorKeys: []string{"a", "a"}})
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
