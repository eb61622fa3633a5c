import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import net.openhft.chronicle.bytes.Bytes;
import net.openhft.chronicle.core.io.BackgroundResourceReleaser;
import net.openhft.chronicle.queue.ChronicleQueue;
import net.openhft.chronicle.queue.ExcerptAppender;
import net.openhft.chronicle.queue.ExcerptTailer;
import net.openhft.chronicle.wire.DocumentContext;

/**
 * Answers requests, one a line, until its input ends. A request is "append" or "scan", a number of
 * records, their value in hexadecimal, and a directory. Its answer is the nanoseconds that the work
 * took. The first eight bytes of each value are its number. Any failure ends the process.
 */
public final class Bench {
  public static void main(String[] unused) throws Exception {
    // Nothing that Chronicle prints may end up among the answers.
    PrintStream answers = System.out;
    System.setOut(System.err);

    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try {
      for (String line; (line = requests.readLine()) != null; ) {
        String[] words = line.split(" ", 4);
        answers.println(answer(words[0], Long.parseLong(words[1]), HexFormat.of().parseHex(words[2]), words[3]));
        answers.flush();
      }
    } catch (Throwable e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private static long answer(String op, long records, byte[] template, String dir) {
    Bytes<?> value = Bytes.allocateDirect(template);
    try (ChronicleQueue queue = ChronicleQueue.singleBuilder(dir).build()) {
      if (op.equals("append")) {
        long elapsed = append(queue, records, value);
        check(queue, records, value);
        return elapsed;
      }
      check(queue, records, value); // which also warms the mapping
      return scan(queue, records);
    } finally {
      value.releaseLast();
      // Or the files would be unmapped during the next subject's trial.
      BackgroundResourceReleaser.releasePendingResources();
    }
  }

  private static long append(ChronicleQueue queue, long records, Bytes<?> value) {
    try (ExcerptAppender appender = queue.createAppender()) {
      long started = System.nanoTime();
      for (long n = 0; n < records; n++) {
        value.writeLong(0, n);
        appender.writeBytes(value);
      }
      return System.nanoTime() - started;
    }
  }

  /** Visits every record without copying it, and checks its number. */
  private static long scan(ChronicleQueue queue, long records) {
    try (ExcerptTailer tailer = queue.createTailer()) {
      long started = System.nanoTime();
      for (long n = 0; n < records; n++) {
        try (DocumentContext record = tailer.readingDocument()) {
          if (!record.isPresent() || record.wire().bytes().readLong() != n) {
            throw notWritten(n);
          }
        }
      }
      return System.nanoTime() - started;
    }
  }

  /** Checks that the queue holds exactly so many records, byte for byte. */
  private static void check(ChronicleQueue queue, long records, Bytes<?> value) {
    try (ExcerptTailer tailer = queue.createTailer()) {
      for (long n = 0; n <= records; n++) {
        value.writeLong(0, n);
        try (DocumentContext record = tailer.readingDocument()) {
          if (record.isPresent() != n < records || record.isPresent() && !same(record.wire().bytes(), value)) {
            throw notWritten(n);
          }
        }
      }
    }
  }

  private static boolean same(Bytes<?> read, Bytes<?> value) {
    return read.readRemaining() == value.readRemaining() && read.contentEquals(value);
  }

  private static IllegalStateException notWritten(long n) {
    return new IllegalStateException("record " + n + " is not what was written");
  }
}
