package strake;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.common.record.internal.ControlRecordType;
import org.apache.kafka.common.record.internal.EndTransactionMarker;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.server.common.RequestLocal;
import org.apache.kafka.storage.internals.log.AppendOrigin;
import org.apache.kafka.storage.internals.log.LogAppendInfo;
import org.apache.kafka.storage.internals.log.LogConfig;
import org.apache.kafka.storage.internals.log.LogFileUtils;
import org.apache.kafka.storage.internals.log.LogSegment;
import org.apache.kafka.storage.internals.log.LogStartOffsetIncrementReason;
import org.apache.kafka.storage.internals.log.UnifiedLog;
import org.apache.kafka.storage.internals.log.VerificationGuard;

/** Operations on one log at a time. Each request sets the clock to its {@code now}. */
final class Script implements Driver.Service {
  record Appended(long firstOffset, long lastOffset, long logAppendTime) {
    Appended(LogAppendInfo info) {
      this(info.firstOffset(), info.lastOffset(), info.logAppendTime());
    }
  }

  private final Clock clock = new Clock();
  private Replica replica;
  private UnifiedLog log;
  private Compactor compactor;

  @Override
  public Object handle(String name, JsonNode args) throws Exception {
    clock.set(args.path("now").asLong());
    long offset = args.path("offset").asLong();
    int epoch = args.path("epoch").asInt();
    switch (name) {
      case "open" -> open(args);
      case "close" -> replica.close();
      case "abandon" -> replica.abandon();
      case "checkpoint" -> replica.checkpoint();
      case "append" -> {
        return new Appended(log.appendAsLeader(records(args), epoch));
      }
      case "endTransaction" -> {
        return new Appended(endTransaction(args, epoch));
      }
      case "replicate" -> log.appendAsFollower(records(args), Integer.MAX_VALUE);
      case "setHighWatermark" -> log.updateHighWatermark(offset);
      case "becomeLeader" -> log.assignEpochStartOffset(epoch, log.logEndOffset());
      case "roll" -> log.roll();
      case "truncate" -> {
        // Kafka loses a cut segment's greatest timestamp unless it has looked at it since loading.
        for (LogSegment segment : log.logSegments()) {
          segment.maxTimestampSoFar();
        }
        log.truncateTo(offset);
        compactor.truncated();
      }
      case "reset" -> {
        log.truncateFullyAndStartAt(offset, Optional.empty());
        compactor.truncated();
      }
      case "deleteBefore" ->
          log.maybeIncrementLogStartOffset(offset, LogStartOffsetIncrementReason.ClientRecordDeletion);
      case "freeSegments" -> freeSegments();
      case "touch" ->
          LogFileUtils.logFile(log.dir(), offset).setLastModified(args.path("timestamp").asLong());
      case "expireProducers" -> log.removeExpiredProducers(clock.milliseconds());
      case "clean" -> {
        log.removeExpiredProducers(clock.milliseconds());
        log.deleteOldSegments();
        return compactor.pass();
      }
      default -> {
        return query(name, args);
      }
    }
    return null;
  }

  /** Undoes that a read moves a high watermark inside a batch or a gap to where a batch begins. */
  private Object query(String name, JsonNode args) throws IOException {
    long highWatermark = log.highWatermark();
    try {
      return Queries.answer(log, name, args);
    } finally {
      if (log.highWatermark() != highWatermark) {
        log.updateHighWatermark(highWatermark);
      }
    }
  }

  private void open(JsonNode args) throws Exception {
    Map<String, String> config = new HashMap<>();
    args.path("config").properties().forEach(e -> config.put(e.getKey(), e.getValue().asText()));
    int producerExpiryMs = Integer.parseInt(config.getOrDefault("producer.id.expiration.ms", "86400000"));
    File dir = new File(args.required("dir").asText());
    replica = new Replica(dir, new LogConfig(config), producerExpiryMs, clock, new InlineScheduler());
    log = replica.log;
    compactor = new Compactor(replica, clock);
  }

  private LogAppendInfo endTransaction(JsonNode args, int leaderEpoch) {
    JsonNode marker = args.required("marker");
    var type = marker.path("Commit").asBoolean() ? ControlRecordType.COMMIT : ControlRecordType.ABORT;
    MemoryRecords batch =
        MemoryRecords.withEndTransactionMarker(
            clock.milliseconds(),
            marker.required("ProducerID").asLong(),
            marker.required("ProducerEpoch").shortValue(),
            new EndTransactionMarker(type, marker.required("CoordinatorEpoch").asInt()));
    short transactionVersion = (short) (args.path("bumped").asBoolean() ? 2 : 1);
    return log.appendAsLeader(
        batch,
        leaderEpoch,
        AppendOrigin.COORDINATOR,
        RequestLocal.noCaching(),
        VerificationGuard.SENTINEL,
        transactionVersion);
  }

  /** Deletes the segments below the log start, and no others: retention with no limit set. */
  private void freeSegments() throws IOException {
    LogConfig config = log.config();
    Map<String, Object> unlimited = new HashMap<>(config.originals());
    unlimited.put("retention.ms", "-1");
    unlimited.put("retention.bytes", "-1");
    log.updateConfig(new LogConfig(unlimited));
    log.deleteOldSegments();
    log.updateConfig(config);
  }

  private static MemoryRecords records(JsonNode args) throws IOException {
    return MemoryRecords.readableRecords(ByteBuffer.wrap(args.required("batches").binaryValue()));
  }
}
