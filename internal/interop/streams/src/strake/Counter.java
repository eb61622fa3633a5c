package strake;

import java.io.IOException;
import java.io.OutputStream;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/**
 * Counts the values of "words" into "counts", through a repartition topic and a store with a
 * changelog. The arguments are a broker's address and a directory for the store.
 */
public final class Counter {
  private Counter() {}

  public static void main(String[] args) throws IOException {
    Properties config = new Properties();
    config.put("application.id", "counter");
    config.put("bootstrap.servers", args[0]);
    config.put("state.dir", args[1]);
    config.put("processing.guarantee", "exactly_once_v2");
    // Without a cache every count is written, so a repeated or lost one shows.
    config.put("statestore.cache.max.bytes", 0);
    // A killed instance holds its partitions for this long.
    config.put("session.timeout.ms", 6000);
    config.put("heartbeat.interval.ms", 1000);

    StreamsBuilder builder = new StreamsBuilder();
    builder.stream("words", Consumed.with(Serdes.String(), Serdes.String()))
        .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
        .count()
        .toStream()
        .mapValues(count -> count.toString())
        .to("counts", Produced.with(Serdes.String(), Serdes.String()));

    KafkaStreams streams = new KafkaStreams(builder.build(), config);
    streams.setUncaughtExceptionHandler(
        failure -> {
          failure.printStackTrace();
          Runtime.getRuntime().halt(1);
          return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
    streams.start();
    System.in.transferTo(OutputStream.nullOutputStream());
    streams.close();
  }
}
