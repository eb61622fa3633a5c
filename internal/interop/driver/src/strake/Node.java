package strake;

import java.io.IOException;
import java.io.OutputStream;
import kafka.Kafka;
import kafka.tools.StorageTool;
import org.apache.kafka.common.Uuid;

/**
 * A Kafka node that shuts down when its input ends, and so never outlives its parent. The arguments
 * are its properties file and, for a new data directory, "format".
 */
public final class Node {
  private Node() {}

  public static void main(String[] args) {
    String properties = args[0];
    if (args.length > 1) {
      String[] format = {"format", "--config", properties, "--cluster-id=" + Uuid.randomUuid()};
      int status = StorageTool.execute(format, System.out);
      if (status != 0) {
        System.exit(status);
      }
    }
    Thread watcher = new Thread(Node::exitAtEndOfInput);
    watcher.setDaemon(true);
    watcher.start();
    Kafka.main(new String[] {properties});
  }

  private static void exitAtEndOfInput() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException e) {
      e.printStackTrace();
    }
    System.exit(0);
  }
}
