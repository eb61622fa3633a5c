package kafkastate

// A Topic is one of those in which Kafka's coordinators keep their state.
type Topic struct {
	// Name is that of the topic in Kafka.
	Name string
	// types goes by the number with which a record's key begins.
	types map[int16]recordType
}

// The numbers of the types that [Groups] replays.
const (
	legacyOffsetCommit    = 0
	offsetCommit          = 1
	groupMetadata         = 2
	consumerGroupMetadata = 3
	shareGroupMetadata    = 11
	streamsGroupMetadata  = 17
)

// ConsumerOffsets has the groups of every protocol, and their offsets.
var ConsumerOffsets = &Topic{"__consumer_offsets", map[int16]recordType{
	legacyOffsetCommit: {name: "LegacyOffsetCommit", key: offsetKey, value: offsetValue, newest: 4, flexible: 4},
	offsetCommit:       {name: "OffsetCommit", key: offsetKey, value: offsetValue, newest: 4, flexible: 4},
	groupMetadata: {name: "GroupMetadata", key: structOf(text.named("group")), newest: 4, flexible: 4, value: structOf(
		text.named("protocolType"),
		i32.named("generation"),
		orNull(text).named("protocol"),
		orNull(text).named("leader"),
		i64.named("currentStateTimestamp").since(2),
		listOf(structOf(
			text.named("memberId"),
			orNull(text).named("groupInstanceId").since(3),
			text.named("clientId"),
			text.named("clientHost"),
			i32.named("rebalanceTimeout").since(1),
			i32.named("sessionTimeout"),
			blob.named("subscription"),
			blob.named("assignment"),
		)).named("members"),
	)},

	consumerGroupMetadata: {name: "ConsumerGroupMetadata", key: groupKey, value: structOf(
		i32.named("epoch"),
		i64.named("metadataHash").tagged(0),
	)},
	4: {name: "ConsumerGroupPartitionMetadata", key: groupKey, value: structOf(
		listOf(structOf(
			uuid.named("topicId"),
			text.named("topicName"),
			i32.named("numPartitions"),
			listOf(structOf(i32.named("partition"), listOf(text).named("racks"))).named("partitionMetadata"),
		)).named("topics"),
	)},
	5: {name: "ConsumerGroupMemberMetadata", key: memberKey, value: structOf(
		orNull(text).named("instanceId"),
		orNull(text).named("rackId"),
		text.named("clientId"),
		text.named("clientHost"),
		listOf(text).named("subscribedTopicNames"),
		orNull(text).named("subscribedTopicRegex"),
		i32.named("rebalanceTimeoutMs"),
		orNull(text).named("serverAssignor"),
		orNull(structOf(
			i32.named("sessionTimeoutMs"),
			listOf(structOf(text.named("name"), blob.named("metadata"))).named("supportedProtocols"),
		)).named("classicMemberMetadata").tagged(0),
	)},
	6: {name: "ConsumerGroupTargetAssignmentMetadata", key: groupKey, value: assignmentMetadata},
	7: {name: "ConsumerGroupTargetAssignmentMember", key: memberKey, value: structOf(partitionsByID.named("topicPartitions"))},
	8: {name: "ConsumerGroupCurrentMemberAssignment", key: memberKey, value: structOf(
		i32.named("memberEpoch"),
		i32.named("previousMemberEpoch"),
		i8.named("state"),
		partitionsWithEpochs.named("assignedPartitions"),
		partitionsWithEpochs.named("partitionsPendingRevocation"),
	)},
	16: {name: "ConsumerGroupRegularExpression", key: structOf(text.named("groupId"), text.named("regularExpression")), value: structOf(
		listOf(text).named("topics"),
		i64.named("version"),
		i64.named("timestamp"),
	)},

	10: {name: "ShareGroupMemberMetadata", key: memberKey, value: structOf(
		orNull(text).named("rackId"),
		text.named("clientId"),
		text.named("clientHost"),
		listOf(text).named("subscribedTopicNames"),
	)},
	shareGroupMetadata: {name: "ShareGroupMetadata", key: groupKey, value: structOf(i32.named("epoch"), i64.named("metadataHash"))},

	12: {name: "ShareGroupTargetAssignmentMetadata", key: groupKey, value: assignmentMetadata},
	13: {name: "ShareGroupTargetAssignmentMember", key: memberKey, value: structOf(partitionsByID.named("topicPartitions"))},
	14: {name: "ShareGroupCurrentMemberAssignment", key: memberKey, value: structOf(
		i32.named("memberEpoch"),
		i32.named("previousMemberEpoch"),
		i8.named("state"),
		partitionsByID.named("assignedPartitions"),
	)},
	15: {name: "ShareGroupStatePartitionMetadata", key: groupKey, value: structOf(
		sharedPartitions.named("initializingTopics"),
		sharedPartitions.named("initializedTopics"),
		listOf(structOf(uuid.named("topicId"), text.named("topicName"))).named("deletingTopics"),
	)},

	streamsGroupMetadata: {name: "StreamsGroupMetadata", key: groupKey, value: structOf(
		i32.named("epoch"),
		i64.named("metadataHash"),
		i32.named("validatedTopologyEpoch").tagged(0),
		orNull(pairs).named("lastAssignmentConfigs").tagged(1),
		i32.named("storedDescriptionTopologyEpoch").tagged(2),
		i32.named("failedDescriptionTopologyEpoch").tagged(3),
	)},
	19: {name: "StreamsGroupMemberMetadata", key: memberKey, value: structOf(
		orNull(text).named("instanceId"),
		orNull(text).named("rackId"),
		text.named("clientId"),
		text.named("clientHost"),
		i32.named("rebalanceTimeoutMs"),
		i32.named("topologyEpoch"),
		text.named("processId"),
		orNull(structOf(text.named("host"), u16.named("port"))).named("userEndpoint"),
		pairs.named("clientTags"),
	)},
	20: {name: "StreamsGroupTargetAssignmentMetadata", key: groupKey, value: assignmentMetadata},
	21: {name: "StreamsGroupTargetAssignmentMember", key: memberKey, value: structOf(
		tasks.named("activeTasks"),
		tasks.named("standbyTasks"),
		tasks.named("warmupTasks"),
	)},
	22: {name: "StreamsGroupCurrentMemberAssignment", key: memberKey, value: structOf(
		i32.named("memberEpoch"),
		i32.named("previousMemberEpoch"),
		i8.named("state"),
		tasksWithEpochs.named("activeTasks"),
		tasksWithEpochs.named("standbyTasks"),
		tasksWithEpochs.named("warmupTasks"),
		tasksWithEpochs.named("activeTasksPendingRevocation"),
		tasksWithEpochs.named("standbyTasksPendingRevocation"),
		tasksWithEpochs.named("warmupTasksPendingRevocation"),
	)},
	23: {name: "StreamsGroupTopology", key: groupKey, value: structOf(
		i32.named("epoch"),
		listOf(structOf(
			text.named("subtopologyId"),
			listOf(text).named("sourceTopics"),
			listOf(text).named("sourceTopicRegex"),
			streamsTopics.named("stateChangelogTopics"),
			listOf(text).named("repartitionSinkTopics"),
			streamsTopics.named("repartitionSourceTopics"),
			listOf(structOf(
				listOf(i16).named("sourceTopics"),
				listOf(i16).named("sourceTopicRegex"),
				listOf(i16).named("repartitionSourceTopics"),
			)).named("copartitionGroups"),
		)).named("subtopologies"),
	)},
}}

// The shapes that several types have.
var (
	offsetKey = structOf(text.named("group"), text.named("topic"), i32.named("partition"))
	groupKey  = structOf(text.named("groupId"))
	memberKey = structOf(text.named("groupId"), text.named("memberId"))

	offsetValue = structOf(
		i64.named("offset"),
		i32.named("leaderEpoch").since(3),
		text.named("metadata"),
		i64.named("commitTimestamp"),
		i64.named("expireTimestamp").since(1).until(1),
		uuid.named("topicId").tagged(0),
	)
	assignmentMetadata = structOf(i32.named("assignmentEpoch"), i64.named("assignmentTimestamp").tagged(0))

	partitions       = listOf(i32).named("partitions")
	assignmentEpochs = orNull(listOf(i32)).named("assignmentEpochs").tagged(0)

	partitionsByID       = listOf(structOf(uuid.named("topicId"), partitions))
	partitionsWithEpochs = listOf(structOf(uuid.named("topicId"), partitions, assignmentEpochs))
	sharedPartitions     = listOf(structOf(uuid.named("topicId"), text.named("topicName"), partitions))
	tasks                = listOf(structOf(text.named("subtopologyId"), partitions))
	tasksWithEpochs      = listOf(structOf(text.named("subtopologyId"), partitions, assignmentEpochs))
	pairs                = listOf(structOf(text.named("key"), text.named("value")))
	streamsTopics        = listOf(structOf(text.named("name"), i32.named("partitions"), i16.named("replicationFactor"), pairs.named("topicConfigs")))
)

var transactionStatus = enumOf("Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence")

// TransactionState has the state of each transactional id.
var TransactionState = &Topic{"__transaction_state", map[int16]recordType{
	0: {name: "TransactionLog", key: structOf(text.named("transactionalId")), newest: 1, flexible: 1, value: structOf(
		i64.named("producerId"),
		i16.named("producerEpoch"),
		i32.named("transactionTimeoutMs"),
		transactionStatus.named("transactionStatus"),
		orNull(listOf(structOf(text.named("topic"), listOf(i32).named("partitionIds")))).named("transactionPartitions"),
		i64.named("transactionLastUpdateTimestampMs"),
		i64.named("transactionStartTimestampMs"),
		i64.named("previousProducerId").tagged(0),
		i64.named("nextProducerId").tagged(1),
		i16.named("clientTransactionVersion").tagged(2),
		i16.named("nextProducerEpoch").tagged(3),
	)},
}}
