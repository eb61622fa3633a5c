package strake;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Optional;
import java.util.SplittableRandom;
import java.util.zip.CRC32C;
import org.apache.kafka.common.record.internal.FileRecords;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.Record;
import org.apache.kafka.common.record.internal.RecordBatch;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.internals.BufferSupplier;
import org.apache.kafka.server.common.RequestLocal;
import org.apache.kafka.server.storage.log.FetchIsolation;
import org.apache.kafka.server.util.KafkaScheduler;
import org.apache.kafka.storage.internals.log.AppendOrigin;
import org.apache.kafka.storage.internals.log.LogConfig;
import org.apache.kafka.storage.internals.log.UnifiedLog;
import org.apache.kafka.storage.internals.log.VerificationGuard;

/** Timed work on one log at a time, with the real clock and a broker's background threads. */
final class Bench implements Driver.Service {
  /** The time that some work took, and how many records and bytes it covered. */
  record Timing(long elapsed, long records, long bytes) {}

  /** Batches are prepared this much at a time, off the clock. */
  private static final int CHUNK_BYTES = 4 << 20;

  /** A consumer's default fetch size. */
  private static final int FETCH_BYTES = 1 << 20;

  private static final int PRODUCER_EXPIRY_MS = Integer.MAX_VALUE;

  // Positions in a batch's header.
  private static final int LEADER_EPOCH = 12;
  private static final int CRC = 17;
  private static final int ATTRIBUTES = 21;
  private static final int BASE_TIMESTAMP = 27;
  private static final int MAX_TIMESTAMP = 35;
  private static final int BASE_SEQUENCE = 53;

  private final RequestLocal requestLocal = RequestLocal.withThreadConfinedCaching();
  private Replica replica;
  private UnifiedLog log;

  @Override
  public Object handle(String name, JsonNode args) throws Exception {
    return switch (name) {
      case "open" -> open(new File(args.required("dir").asText()), args.required("segmentBytes").asInt());
      case "append" -> append(args);
      case "scan" -> scan();
      case "read" -> read(args.required("count").asInt());
      case "lookUp" -> lookUp(args.required("count").asInt());
      case "close" -> {
        replica.close();
        yield null;
      }
      default -> throw Driver.unknown(name);
    };
  }

  private Timing open(File dir, int segmentBytes) throws Exception {
    var config =
        new LogConfig(
            Map.of(
                LogConfig.INTERNAL_SEGMENT_BYTES_CONFIG, segmentBytes,
                "max.message.bytes", Integer.MAX_VALUE,
                "segment.ms", Long.MAX_VALUE));
    long start = System.nanoTime();
    replica = new Replica(dir, config, PRODUCER_EXPIRY_MS, Time.SYSTEM, new KafkaScheduler(2));
    log = replica.log;
    return new Timing(System.nanoTime() - start, log.logEndOffset(), log.size());
  }

  private Timing append(JsonNode args) throws IOException {
    byte[] template = args.required("batch").binaryValue();
    boolean follower = args.path("follower").asBoolean();
    boolean flush = args.path("flush").asBoolean();
    long endBefore = log.logEndOffset();
    long sizeBefore = log.size();
    long elapsed = 0;
    for (int left = args.required("count").asInt(); left > 0; ) {
      int count = Math.min(left, Math.max(1, CHUNK_BYTES / template.length));
      MemoryRecords[] chunk = prepare(template, count, follower);
      long start = System.nanoTime();
      for (MemoryRecords batch : chunk) {
        if (follower) {
          log.appendAsFollower(batch, 0);
        } else {
          log.appendAsLeader(batch, 0, AppendOrigin.CLIENT, requestLocal, VerificationGuard.SENTINEL, (short) 1);
        }
        if (flush) {
          log.flush(false);
        }
      }
      elapsed += System.nanoTime() - start;
      left -= count;
    }
    log.updateHighWatermark(log.logEndOffset());
    return new Timing(elapsed, log.logEndOffset() - endBefore, log.size() - sizeBefore);
  }

  /**
   * Copies a batch for the next offsets of the log. Each copy's sequence number is its offset, and
   * its timestamp is the template's plus its place in the log.
   */
  private MemoryRecords[] prepare(byte[] template, int count, boolean follower) {
    RecordBatch header = MemoryRecords.readableRecords(ByteBuffer.wrap(template)).firstBatch();
    int records = header.countOrNull();
    var chunk = new MemoryRecords[count];
    var crc = new CRC32C();
    for (int i = 0; i < count; i++) {
      long offset = log.logEndOffset() + (long) i * records;
      long timestamp = header.maxTimestamp() + offset / records;
      ByteBuffer batch = ByteBuffer.wrap(template.clone());
      batch.putLong(BASE_TIMESTAMP, timestamp).putLong(MAX_TIMESTAMP, timestamp);
      if (follower) {
        batch.putLong(0, offset).putInt(LEADER_EPOCH, 0);
      }
      if (header.hasProducerId()) {
        batch.putInt(BASE_SEQUENCE, (int) (offset & Integer.MAX_VALUE));
      }
      crc.reset();
      crc.update(batch.array(), ATTRIBUTES, template.length - ATTRIBUTES);
      chunk[i] = MemoryRecords.readableRecords(batch.putInt(CRC, (int) crc.getValue()));
    }
    return chunk;
  }

  /** Checks every batch's CRC and visits every record. The bytes counted are those of the values. */
  private Timing scan() throws IOException {
    ByteBuffer buffer = ByteBuffer.allocate(FETCH_BYTES);
    BufferSupplier buffers = requestLocal.bufferSupplier();
    long records = 0;
    long bytes = 0;
    long start = System.nanoTime();
    for (long next = log.logStartOffset(); next < log.logEndOffset(); ) {
      var fetched = (FileRecords) log.read(next, FETCH_BYTES, FetchIsolation.LOG_END, true).records;
      if (fetched.sizeInBytes() > buffer.capacity()) {
        buffer = ByteBuffer.allocate(fetched.sizeInBytes());
      }
      fetched.readInto(buffer.clear().limit(fetched.sizeInBytes()), 0);
      for (RecordBatch batch : MemoryRecords.readableRecords(buffer).batches()) {
        batch.ensureValid();
        try (var iterator = batch.streamingIterator(buffers)) {
          while (iterator.hasNext()) {
            bytes += iterator.next().valueSize();
            records++;
          }
        }
        next = batch.nextOffset();
      }
    }
    return new Timing(System.nanoTime() - start, records, bytes);
  }

  /** Reads the records at random offsets, checking the CRC of each one's batch. */
  private Timing read(int count) throws IOException {
    var random = new SplittableRandom(count);
    long bytes = 0;
    long start = System.nanoTime();
    for (int i = 0; i < count; i++) {
      bytes += recordAt(random.nextLong(log.logStartOffset(), log.logEndOffset())).valueSize();
    }
    return new Timing(System.nanoTime() - start, count, bytes);
  }

  private Record recordAt(long offset) throws IOException {
    var fetched = (FileRecords) log.read(offset, 1, FetchIsolation.LOG_END, true).records;
    ByteBuffer buffer = ByteBuffer.allocate(fetched.sizeInBytes());
    fetched.readInto(buffer, 0);
    RecordBatch batch = MemoryRecords.readableRecords(buffer).firstBatch();
    batch.ensureValid();
    try (var iterator = batch.streamingIterator(requestLocal.bufferSupplier())) {
      while (iterator.hasNext()) {
        Record record = iterator.next();
        if (record.offset() == offset) {
          return record;
        }
      }
    }
    throw new IllegalStateException("no record at offset " + offset);
  }

  /** Looks up random times between those of the first record and the last. */
  private Timing lookUp(int count) throws IOException {
    long first = recordAt(log.logStartOffset()).timestamp();
    long last = recordAt(log.logEndOffset() - 1).timestamp();
    var random = new SplittableRandom(count);
    long start = System.nanoTime();
    for (int i = 0; i < count; i++) {
      long timestamp = random.nextLong(first, last + 1);
      var found = log.fetchOffsetByTimestamp(timestamp, Optional.empty()).timestampAndOffsetOpt();
      if (found.orElseThrow().timestamp < timestamp) {
        throw new IllegalStateException("found a record older than " + timestamp);
      }
    }
    return new Timing(System.nanoTime() - start, count, 0);
  }
}
