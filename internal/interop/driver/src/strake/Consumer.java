package strake;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.kafka.common.message.FetchResponseData.AbortedTransaction;
import org.apache.kafka.common.record.internal.Record;
import org.apache.kafka.common.record.internal.RecordBatch;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.server.storage.log.FetchIsolation;
import org.apache.kafka.storage.internals.log.FetchDataInfo;
import org.apache.kafka.storage.internals.log.UnifiedLog;

/** Reads a whole log as a client would, with Kafka's decoders. */
final class Consumer {
  private Consumer() {}

  /** Returns a line for each record: its offset, timestamp, key, value and headers. */
  static List<String> consume(UnifiedLog log, FetchIsolation isolation) throws IOException {
    List<String> lines = new ArrayList<>();
    for (long next = log.logStartOffset(); ; ) {
      // With one batch to a fetch, an aborted transaction that has begun by that batch holds it.
      FetchDataInfo data = log.read(next, 1, isolation, true);
      RecordBatch batch = data.records.sizeInBytes() == 0 ? null : data.records.batches().iterator().next();
      if (batch == null) {
        return lines;
      }
      List<AbortedTransaction> aborted = data.abortedTransactions.orElse(List.of());
      if (!batch.isControlBatch() && aborted.stream().noneMatch(t -> holds(t, batch))) {
        for (Record record : batch) {
          if (record.offset() >= next) {
            lines.add(line(record));
          }
        }
      }
      next = batch.nextOffset();
    }
  }

  private static boolean holds(AbortedTransaction transaction, RecordBatch batch) {
    return batch.isTransactional()
        && transaction.producerId() == batch.producerId()
        && transaction.firstOffset() <= batch.lastOffset();
  }

  private static String line(Record record) {
    String key = text(Utils.toNullableArray(record.key()));
    String value = text(Utils.toNullableArray(record.value()));
    var line = new StringBuilder(record.offset() + " " + record.timestamp() + " " + key + " " + value);
    Arrays.stream(record.headers()).forEach(h -> line.append(" " + h.key() + "=" + text(h.value())));
    return line.toString();
  }

  private static String text(byte[] bytes) {
    return bytes == null ? "null" : "'" + Utils.utf8(bytes) + "'";
  }
}
