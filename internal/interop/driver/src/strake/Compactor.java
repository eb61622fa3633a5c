package strake;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.storage.internals.log.Cleaner;
import org.apache.kafka.storage.internals.log.LogCleanerManager;
import org.apache.kafka.storage.internals.log.LogToClean;
import org.apache.kafka.storage.internals.log.PreCleanStats;
import org.apache.kafka.storage.internals.log.SkimpyOffsetMap;
import org.apache.kafka.storage.internals.log.UnifiedLog;
import org.apache.kafka.storage.internals.utils.Throttler;

/** Kafka's cleaner for one log, run a pass at a time instead of by its thread. */
final class Compactor {
  private static final int BUFFER_BYTES = 64 << 10;
  private static final double LOAD_FACTOR = 0.9;

  private final UnifiedLog log;
  private final Time time;
  private final LogCleanerManager manager;

  Compactor(Replica replica, Time time) {
    this.log = replica.log;
    this.time = time;
    this.manager =
        new LogCleanerManager(
            List.of(log.parentDirFile()),
            new ConcurrentHashMap<>(Map.of(log.topicPartition(), log)),
            replica.failures);
    manager.removeMetrics();
  }

  /** Compacts the log if Kafka finds it dirty enough, and reports whether it did. */
  boolean pass() throws Exception {
    Optional<LogToClean> work = manager.grabFilthiestCompactedLog(time, new PreCleanStats());
    if (work.isEmpty()) {
      return false;
    }
    var unthrottled = new Throttler(Double.MAX_VALUE, Long.MAX_VALUE, "cleaner-io", "bytes", time);
    var keys = new SkimpyOffsetMap(BUFFER_BYTES);
    var cleaner =
        new Cleaner(0, keys, BUFFER_BYTES, Integer.MAX_VALUE, LOAD_FACTOR, unthrottled, time, p -> {});
    long end = cleaner.clean(work.get()).getKey();
    manager.doneCleaning(log.topicPartition(), log.parentDirFile(), end);
    return true;
  }

  /** Lowers the first dirty offset, as a broker does after a truncation. */
  void truncated() {
    manager.maybeTruncateCheckpoint(
        log.parentDirFile(), log.topicPartition(), log.activeSegment().baseOffset());
  }
}
