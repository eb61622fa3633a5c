import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Uses a broker through Kafka's clients, and prints what they see. */
public class Clients {
    private static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
    private static final TopicPartition ORDERS = new TopicPartition("orders", 0);
    private static String address;

    public static void main(String[] args) throws Exception {
        address = args[0];
        try (Admin admin = Admin.create(config(Map.of()))) {
            administer(admin);
            codecs();
            resume();
            transact(admin);
            admin.deleteRecords(Map.of(ORDERS, RecordsToDelete.beforeOffset(1))).all().get();
            admin.deleteTopics(List.of("doomed")).all().get();
            System.out.println("topics " + new TreeSet<>(admin.listTopics().names().get()));
        }
    }

    private static void administer(Admin admin) throws Exception {
        admin.createTopics(List.of(new NewTopic("orders", 1, (short) 1), new NewTopic("doomed", 1, (short) 1))).all().get();
        admin.createPartitions(Map.of("orders", NewPartitions.increaseTo(2))).all().get();
        ConfigResource orders = new ConfigResource(ConfigResource.Type.TOPIC, "orders");
        AlterConfigOp set = new AlterConfigOp(new ConfigEntry("retention.ms", "86400000"), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(orders, List.of(set))).all().get();
        System.out.println("nodes " + admin.describeCluster().nodes().get().size());
        System.out.println("partitions " + admin.describeTopics(List.of("orders")).allTopicNames().get().get("orders").partitions().size());
        System.out.println("retention " + admin.describeConfigs(List.of(orders)).all().get().get(orders).get("retention.ms").value());
        admin.describeLogDirs(List.of(0)).allDescriptions().get().get(0).values()
            .forEach(dir -> System.out.println("replicas " + dir.replicaInfos().size()));
    }

    private static void codecs() throws Exception {
        for (String codec : CODECS) {
            try (KafkaProducer<String, String> producer = producer(Map.of("compression.type", codec))) {
                producer.send(new ProducerRecord<>("codecs", codec)).get();
            }
        }
        try (KafkaConsumer<String, String> consumer = consumer(Map.of())) {
            consumer.assign(List.of(new TopicPartition("codecs", 0)));
            System.out.println("codecs " + poll(consumer, CODECS.size()));
        }
    }

    private static void resume() throws Exception {
        try (KafkaProducer<String, String> producer = producer(Map.of())) {
            for (String value : List.of("first", "second")) {
                producer.send(new ProducerRecord<>("orders", 0, null, value)).get();
                try (KafkaConsumer<String, String> consumer = consumer(Map.of("group.id", "g"))) {
                    consumer.subscribe(List.of("orders"));
                    System.out.println("group " + poll(consumer, 1));
                    consumer.commitSync();
                }
            }
        }
    }

    private static void transact(Admin admin) throws Exception {
        try (KafkaProducer<String, String> producer = producer(Map.of("transactional.id", "x"));
             KafkaConsumer<String, String> consumer = consumer(Map.of("group.id", "g", "isolation.level", "read_committed"))) {
            consumer.subscribe(List.of("orders"));
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>("orders", 0, null, "aborted")).get();
            producer.abortTransaction();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>("orders", 0, null, "committed"));
            producer.commitTransaction();
            System.out.println("read_committed " + poll(consumer, 1));

            producer.beginTransaction();
            producer.sendOffsetsToTransaction(Map.of(ORDERS, new OffsetAndMetadata(5)), consumer.groupMetadata());
            producer.commitTransaction();
            System.out.println("position " + admin.listConsumerGroupOffsets("g").partitionsToOffsetAndMetadata().get().get(ORDERS).offset());
            System.out.println("members " + admin.describeConsumerGroups(List.of("g")).all().get().get("g").members().size());
            System.out.println("producers " + admin.describeProducers(List.of(ORDERS)).all().get().get(ORDERS).activeProducers().size());
        }
    }

    private static List<String> poll(KafkaConsumer<String, String> consumer, int count) {
        List<String> values = new ArrayList<>();
        while (values.size() < count) {
            consumer.poll(Duration.ofSeconds(1)).forEach(record -> values.add(record.value()));
        }
        return values;
    }

    private static KafkaProducer<String, String> producer(Map<String, Object> more) {
        return new KafkaProducer<>(config(more), new StringSerializer(), new StringSerializer());
    }

    private static KafkaConsumer<String, String> consumer(Map<String, Object> more) {
        Map<String, Object> config = config(more);
        config.putAll(Map.of("auto.offset.reset", "earliest", "enable.auto.commit", false));
        return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    }

    private static Map<String, Object> config(Map<String, Object> more) {
        Map<String, Object> config = new HashMap<>(more);
        config.put("bootstrap.servers", address);
        return config;
    }
}
