package strake;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.internals.Exit;

/** Kafka's own clients and command-line tools. A request names its broker in {@code address}. */
final class Client implements Driver.Service {
  record Consumed(long offset, String value) {}

  record Printed(String stdout, String stderr, int status) {}

  /** Unwinds a tool that asked to exit. */
  private static final class Exited extends Error {
    final int status;

    Exited(int status) {
      this.status = status;
    }
  }

  private static final Duration CONSUME_TIMEOUT = Duration.ofMinutes(1);

  /** Producers whose transaction is still open, which closing them would abort. */
  private final List<KafkaProducer<String, String>> unfinished = new ArrayList<>();

  @Override
  public Object handle(String name, JsonNode args) throws Exception {
    Map<String, Object> config = new HashMap<>();
    args.path("config").properties().forEach(e -> config.put(e.getKey(), e.getValue().asText()));
    config.put("bootstrap.servers", args.path("address").asText());
    var partition = new TopicPartition(args.path("topic").asText(), args.path("partition").asInt());
    switch (name) {
      case "createTopic" -> {
        try (Admin admin = Admin.create(config)) {
          var topic = new NewTopic(partition.topic(), args.required("partitions").asInt(), (short) 1);
          admin.createTopics(List.of(topic)).all().get();
        }
      }
      case "deleteRecords" -> {
        try (Admin admin = Admin.create(config)) {
          var before = RecordsToDelete.beforeOffset(args.required("offset").asLong());
          admin.deleteRecords(Map.of(partition, before)).all().get();
        }
      }
      case "produce" -> produce(config, partition, args);
      case "dropProducers" -> {
        unfinished.forEach(producer -> producer.close(Duration.ZERO));
        unfinished.clear();
      }
      case "consume" -> {
        return consume(config, partition);
      }
      case "tool" -> {
        return tool(args.required("class").asText(), strings(args.path("arguments")));
      }
      default -> throw Driver.unknown(name);
    }
    return null;
  }

  /** Sends values, in a transaction if {@code transaction} is commit, abort or open. */
  private void produce(Map<String, Object> config, TopicPartition to, JsonNode args) throws Exception {
    String transaction = args.path("transaction").asText();
    var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
    if (!transaction.isEmpty()) {
      producer.initTransactions();
      producer.beginTransaction();
    }
    long timestamp = args.required("timestamp").asLong();
    List<Future<?>> sends = new ArrayList<>();
    for (String value : strings(args.path("values"))) {
      sends.add(producer.send(new ProducerRecord<>(to.topic(), to.partition(), timestamp++, null, value)));
    }
    for (Future<?> send : sends) {
      send.get();
    }
    switch (transaction) {
      case "commit" -> producer.commitTransaction();
      case "abort" -> producer.abortTransaction();
      case "open" -> {
        unfinished.add(producer);
        return;
      }
      default -> {}
    }
    producer.close();
  }

  /** Reads a partition from its start to its present end. */
  private static List<Consumed> consume(Map<String, Object> config, TopicPartition from)
      throws TimeoutException {
    try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.assign(List.of(from));
      consumer.seekToBeginning(List.of(from));
      long end = consumer.endOffsets(List.of(from)).get(from);
      Instant deadline = Instant.now().plus(CONSUME_TIMEOUT);
      List<Consumed> consumed = new ArrayList<>();
      while (consumer.position(from) < end) {
        if (Instant.now().isAfter(deadline)) {
          throw new TimeoutException("stuck at offset " + consumer.position(from) + " of " + end);
        }
        consumer.poll(Duration.ofMillis(100)).forEach(r -> consumed.add(new Consumed(r.offset(), r.value())));
      }
      return consumed;
    }
  }

  /** Runs a tool's main method here, which spares starting a JVM for it. */
  private static Printed tool(String className, String[] arguments) throws Exception {
    var stdout = new ByteArrayOutputStream();
    var stderr = new ByteArrayOutputStream();
    PrintStream realOut = System.out;
    PrintStream realErr = System.err;
    System.setOut(new PrintStream(stdout, true, StandardCharsets.UTF_8));
    System.setErr(new PrintStream(stderr, true, StandardCharsets.UTF_8));
    Exit.setExitProcedure(
        (status, message) -> {
          throw new Exited(status);
        });
    int status = 0;
    try {
      Class.forName(className).getMethod("main", String[].class).invoke(null, (Object) arguments);
    } catch (InvocationTargetException e) {
      if (!(e.getCause() instanceof Exited exited)) {
        throw e;
      }
      status = exited.status;
    } finally {
      Exit.resetExitProcedure();
      System.setOut(realOut);
      System.setErr(realErr);
    }
    return new Printed(stdout.toString(StandardCharsets.UTF_8), stderr.toString(StandardCharsets.UTF_8), status);
  }

  private static String[] strings(JsonNode array) {
    return array.valueStream().map(JsonNode::asText).toArray(String[]::new);
  }
}
