//go:build kafka

package oracle

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestElectLeaders(t *testing.T) {
	compareVersions(t, kmsg.ElectLeaders, func(s *session, v int16) {
		topic := s.createTopic("t", 2)
		type asked = kmsg.ElectLeadersRequestTopic
		for kind := range int8(2) {
			elect := func(label string, topics ...asked) {
				ask(s, label, &kmsg.ElectLeadersRequest{Version: v, ElectionType: kind, TimeoutMillis: 30_000, Topics: append([]asked{}, topics...)})
			}
			elect("partitions that have their leader", asked{Topic: topic.name, Partitions: []int32{0, 1}})
			elect("unknown partitions", asked{Topic: topic.name, Partitions: []int32{-1, 2}})
			elect("an unknown topic", asked{Topic: s.name("absent"), Partitions: []int32{0}})
			elect("a partition twice", asked{Topic: topic.name, Partitions: []int32{0, 0}})
			elect("no partitions", asked{Topic: topic.name})
			elect("no topics")
		}
		ask(s, "an unknown type", &kmsg.ElectLeadersRequest{
			Version: v, ElectionType: 2, TimeoutMillis: 30_000, Topics: []asked{{Topic: topic.name, Partitions: []int32{0}}},
		})
	})
}

func TestAlterPartitionReassignments(t *testing.T) {
	compareVersions(t, kmsg.AlterPartitionAssignments, func(s *session, v int16) {
		topic := s.createTopic("t", 2)
		type asked = kmsg.AlterPartitionAssignmentsRequestTopicPartition
		for _, allow := range []bool{true, false} {
			move := func(label, name string, partitions ...asked) {
				ask(s, label, &kmsg.AlterPartitionAssignmentsRequest{
					Version: v, TimeoutMillis: 30_000, AllowReplicationFactorChange: allow,
					Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: name, Partitions: partitions}},
				})
			}
			stay := asked{Replicas: []int32{nodeID}}
			move("where it is", topic.name, stay)
			move("a partition twice", topic.name, stay, stay)
			move("an unknown broker", topic.name, stay, asked{Partition: 1, Replicas: []int32{7}})
			move("a second broker", topic.name, asked{Replicas: []int32{nodeID, 7}})
			move("a broker twice", topic.name, asked{Replicas: []int32{nodeID, nodeID}})
			move("no replicas", topic.name, asked{Replicas: []int32{}})
			move("a cancellation", topic.name, asked{})
			move("an unknown partition", topic.name, asked{Partition: 2, Replicas: []int32{nodeID}})
			move("an unknown topic", s.name("absent"), stay)
			move("no partitions", topic.name)
		}
		ask(s, "no topics", &kmsg.AlterPartitionAssignmentsRequest{Version: v, TimeoutMillis: 30_000, AllowReplicationFactorChange: true})
	})
}

func TestListPartitionReassignments(t *testing.T) {
	compareVersions(t, kmsg.ListPartitionReassignments, func(s *session, v int16) {
		topic := s.createTopic("t", 1)
		ask(s, "all", &kmsg.ListPartitionReassignmentsRequest{Version: v, TimeoutMillis: 30_000})
		ask(s, "known and unknown ones", &kmsg.ListPartitionReassignmentsRequest{Version: v, TimeoutMillis: 30_000, Topics: []kmsg.ListPartitionReassignmentsRequestTopic{
			{Topic: topic.name, Partitions: []int32{0, 1}}, {Topic: s.name("absent"), Partitions: []int32{0}},
		}})
	})
}

func TestAlterReplicaLogDirs(t *testing.T) {
	compareVersions(t, kmsg.AlterReplicaLogDirs, func(s *session, v int16) {
		topic := s.createTopic("t", 1)
		own := do(s, &kmsg.DescribeLogDirsRequest{Version: 1, Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: topic.name, Partitions: []int32{0}}}}).Dirs[0].Dir
		move := func(label, dir, name string, partitions ...int32) {
			ask(s, label, &kmsg.AlterReplicaLogDirsRequest{Version: v, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
				{Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: name, Partitions: partitions}}},
			}})
		}
		move("where it is", own, topic.name, 0)
		move("another directory", own+"-other", topic.name, 0)
		move("an unknown partition", own, topic.name, 1)
		move("an unknown topic", own, s.name("absent"), 0)
	})
}

func TestUnregisterBroker(t *testing.T) {
	compareVersions(t, kmsg.UnregisterBroker, func(s *session, v int16) {
		ask(s, "an unknown broker", &kmsg.UnregisterBrokerRequest{Version: v, BrokerID: 7})
	})
}

func TestClearingThrottles(t *testing.T) {
	compareVersions(t, kmsg.IncrementalAlterConfigs, func(s *session, v int16) {
		ask(s, "a throttle that is not set", &kmsg.IncrementalAlterConfigsRequest{Version: v, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1",
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "leader.replication.throttled.rate", Op: kmsg.IncrementalAlterConfigOpDelete}},
		}}})
	})
}
