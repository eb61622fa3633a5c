package strake;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import org.apache.kafka.common.record.internal.FileRecords;
import org.apache.kafka.common.requests.ListOffsetsRequest;
import org.apache.kafka.server.storage.log.FetchIsolation;
import org.apache.kafka.storage.internals.log.FetchDataInfo;
import org.apache.kafka.storage.internals.log.UnifiedLog;

/** The requests of a {@link Script} that change nothing. */
final class Queries {
  record Offsets(long logStart, long lastStable, long highWatermark, long logEnd) {}

  record Segment(long base, long size) {}

  record Producer(
      long id, int epoch, int lastSequence, long lastTimestamp, int coordinatorEpoch, long txnFirstOffset) {}

  record State(Offsets offsets, List<Segment> segments, List<Producer> producers) {}

  record Aborted(long producerId, long firstOffset) {}

  record Fetched(byte[] batches, List<Aborted> aborted) {}

  record Found(long offset, long timestamp, int epoch) {
    static final Found NONE = new Found(-1, -1, -1);
  }

  private Queries() {}

  static Object answer(UnifiedLog log, String name, JsonNode args) throws IOException {
    return switch (name) {
      case "state" -> state(log);
      case "fetch" -> fetch(log, args.path("offset").asLong(), args.path("maxBytes").asInt(), isolation(args));
      case "consume" -> Consumer.consume(log, isolation(args));
      case "listOffset" -> listOffset(log, args.path("timestamp").asLong(), isolation(args));
      case "endOffsetForEpoch" ->
          log.endOffsetForEpoch(args.path("epoch").asInt())
              .map(end -> new Found(end.offset(), -1, end.epoch()))
              .orElse(Found.NONE);
      default -> throw Driver.unknown(name);
    };
  }

  private static FetchIsolation isolation(JsonNode args) {
    return FetchIsolation.valueOf(args.required("isolation").asText());
  }

  private static State state(UnifiedLog log) {
    return new State(
        new Offsets(log.logStartOffset(), log.lastStableOffset(), log.highWatermark(), log.logEndOffset()),
        log.logSegments().stream().map(s -> new Segment(s.baseOffset(), s.size())).toList(),
        log.activeProducers().stream()
            .map(
                p ->
                    new Producer(
                        p.producerId(),
                        p.producerEpoch(),
                        p.lastSequence(),
                        p.lastTimestamp(),
                        p.coordinatorEpoch(),
                        p.currentTxnStartOffset()))
            .sorted(Comparator.comparingLong(Producer::id))
            .toList());
  }

  private static Fetched fetch(UnifiedLog log, long offset, int maxBytes, FetchIsolation isolation)
      throws IOException {
    FetchDataInfo data = log.read(offset, maxBytes, isolation, true);
    ByteBuffer bytes = ByteBuffer.allocate(data.records.sizeInBytes());
    if (bytes.hasRemaining()) {
      ((FileRecords) data.records).readInto(bytes, 0);
    }
    return new Fetched(
        bytes.array(),
        data.abortedTransactions.orElse(List.of()).stream()
            .map(a -> new Aborted(a.producerId(), a.firstOffset()))
            .toList());
  }

  /** Applies the isolation level to the log's answer, as a broker does above the log. */
  private static Found listOffset(UnifiedLog log, long timestamp, FetchIsolation isolation) {
    long bound =
        switch (isolation) {
          case LOG_END -> log.logEndOffset();
          case HIGH_WATERMARK -> log.highWatermark();
          case TXN_COMMITTED -> log.lastStableOffset();
        };
    Found found =
        log.fetchOffsetByTimestamp(timestamp, Optional.empty())
            .timestampAndOffsetOpt()
            .map(f -> new Found(f.offset, f.timestamp, f.leaderEpoch.orElse(-1)))
            .orElse(Found.NONE);
    if (timestamp == ListOffsetsRequest.LATEST_TIMESTAMP) {
      return new Found(bound, -1, found.epoch());
    }
    boolean earliest =
        timestamp == ListOffsetsRequest.EARLIEST_TIMESTAMP
            || timestamp == ListOffsetsRequest.EARLIEST_LOCAL_TIMESTAMP;
    return earliest || found.offset() < bound ? found : Found.NONE;
  }
}
