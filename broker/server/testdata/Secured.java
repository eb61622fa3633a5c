import java.time.Duration;
import java.util.*;
import java.util.concurrent.Callable;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.*;

/** Connects over TLS with each mechanism, as ann and as the read-only bob, and prints what happens. */
public class Secured {
    static String address, authority;

    public static void main(String[] args) throws Exception {
        address = args[0];
        authority = args[1];
        for (String mechanism : List.of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")) {
            produce(settings(mechanism, "ann", "ann-secret"), mechanism);
            String read = consume(settings(mechanism, "bob", "bob-secret"));
            try (var admin = Admin.create(settings(mechanism, "ann", "wrong"))) {
                System.out.println(mechanism + ": read " + read + ", wrong password " + failure(() -> admin.listTopics().names().get()));
            }
        }
        var bob = settings("SCRAM-SHA-256", "bob", "bob-secret");
        System.out.println("produce " + failure(() -> produce(bob, "refused")));
        System.out.println("produce without idempotence " + failure(() -> produce(with(bob, "enable.idempotence", "false"), "refused")));
        System.out.println("transaction " + failure(() -> produce(with(bob, "transactional.id", "x"), "refused")));
        try (var admin = Admin.create(bob)) {
            var change = new AlterConfigOp(new ConfigEntry("retention.ms", "1"), AlterConfigOp.OpType.SET);
            var topic = new ConfigResource(ConfigResource.Type.TOPIC, "t");
            System.out.println("create " + failure(() -> admin.createTopics(List.of(new NewTopic("new", 1, (short) 1))).all().get()));
            System.out.println("delete " + failure(() -> admin.deleteTopics(List.of("t")).all().get()));
            System.out.println("configure " + failure(() -> admin.incrementalAlterConfigs(Map.of(topic, List.of(change))).all().get()));
            System.out.println("delete group " + failure(() -> admin.deleteConsumerGroups(List.of("g")).all().get()));
        }
    }

    static Map<String, Object> settings(String mechanism, String user, String password) {
        String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
        return Map.of(
            "bootstrap.servers", address, "security.protocol", "SASL_SSL", "sasl.mechanism", mechanism,
            "ssl.truststore.type", "PEM", "ssl.truststore.location", authority,
            "sasl.jaas.config", "org.apache.kafka.common.security.%s required username=\"%s\" password=\"%s\";".formatted(module, user, password));
    }

    static Map<String, Object> with(Map<String, Object> settings, String name, String value) {
        var more = new HashMap<>(settings);
        more.put(name, value);
        return more;
    }

    static RecordMetadata produce(Map<String, Object> settings, String value) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            if (settings.containsKey("transactional.id")) {
                producer.initTransactions();
            }
            return producer.send(new ProducerRecord<>("t", value)).get();
        }
    }

    static String consume(Map<String, Object> settings) {
        settings = with(with(settings, "group.id", "g"), "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("t"));
            var values = new ArrayList<String>();
            while (values.isEmpty()) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> values.add(record.value()));
            }
            consumer.commitSync();
            return String.join(" ", values);
        }
    }

    static String failure(Callable<?> call) {
        try {
            call.call();
            return "none";
        } catch (Throwable thrown) {
            while (thrown.getCause() != null) {
                thrown = thrown.getCause();
            }
            return thrown.getClass().getSimpleName();
        }
    }
}
