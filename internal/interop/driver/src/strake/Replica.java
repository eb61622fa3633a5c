package strake;

import java.io.File;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.server.util.Scheduler;
import org.apache.kafka.storage.internals.checkpoint.CleanShutdownFileHandler;
import org.apache.kafka.storage.internals.checkpoint.OffsetCheckpointFile;
import org.apache.kafka.storage.internals.log.LogConfig;
import org.apache.kafka.storage.internals.log.LogDirFailureChannel;
import org.apache.kafka.storage.internals.log.ProducerStateManagerConfig;
import org.apache.kafka.storage.internals.log.UnifiedLog;
import org.apache.kafka.storage.log.metrics.BrokerTopicStats;

/**
 * One open log, with what a broker keeps for it in the parent directory: the checkpoints and the
 * clean-shutdown marker.
 */
final class Replica {
  private static final String RECOVERY_POINTS = "recovery-point-offset-checkpoint";
  private static final String LOG_STARTS = "log-start-offset-checkpoint";
  private static final String HIGH_WATERMARKS = "replication-offset-checkpoint";

  private static final int MAX_TRANSACTION_TIMEOUT_MS = 900_000;
  private static final int EXPIRATION_CHECK_MS = 600_000;
  private static final BrokerTopicStats STATS = new BrokerTopicStats();

  final UnifiedLog log;
  final LogDirFailureChannel failures = new LogDirFailureChannel(1);

  private final File parent;
  private final TopicPartition partition;
  private final CleanShutdownFileHandler marker;
  private final Scheduler scheduler;

  Replica(File dir, LogConfig config, int producerExpiryMs, Time time, Scheduler scheduler)
      throws Exception {
    this.parent = dir.getParentFile();
    this.partition = UnifiedLog.parseTopicPartitionName(dir);
    this.marker = new CleanShutdownFileHandler(parent.getPath());
    this.scheduler = scheduler;

    boolean clean = marker.exists();
    if (clean) {
      marker.delete();
    }
    scheduler.startup();
    log =
        UnifiedLog.create(
            dir,
            config,
            read(LOG_STARTS),
            read(RECOVERY_POINTS),
            scheduler,
            STATS,
            time,
            MAX_TRANSACTION_TIMEOUT_MS,
            // There is no coordinator to verify a transaction with.
            new ProducerStateManagerConfig(producerExpiryMs, false),
            EXPIRATION_CHECK_MS,
            failures,
            clean,
            Optional.empty());
    log.updateHighWatermark(read(HIGH_WATERMARKS));
  }

  /** Writes what a broker writes every few seconds. */
  void checkpoint() throws IOException {
    boolean startsInsideSegment = log.logStartOffset() > log.logSegments().get(0).baseOffset();
    write(LOG_STARTS, startsInsideSegment ? log.logStartOffset() : null);
    write(RECOVERY_POINTS, log.recoveryPoint());
    write(HIGH_WATERMARKS, log.highWatermark());
  }

  /** Shuts down cleanly. */
  void close() throws Exception {
    scheduler.shutdown();
    log.prepareActiveSegmentForClose();
    log.flush(true);
    log.close();
    log.removeLogMetrics();
    checkpoint();
    marker.write(-1);
  }

  /** Leaves the files as a killed process would. The collector closes their descriptors. */
  void abandon() {
    log.removeLogMetrics();
  }

  private long read(String name) throws IOException {
    return checkpointFile(name).read().getOrDefault(partition, 0L);
  }

  /** Sets the partition's entry, or removes it if the offset is null. */
  private void write(String name, Long offset) throws IOException {
    OffsetCheckpointFile file = checkpointFile(name);
    Map<TopicPartition, Long> offsets = new HashMap<>(file.read());
    offsets.compute(partition, (key, old) -> offset);
    file.write(offsets);
  }

  private OffsetCheckpointFile checkpointFile(String name) throws IOException {
    return new OffsetCheckpointFile(new File(parent, name), failures);
  }
}
