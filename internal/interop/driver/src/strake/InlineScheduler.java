package strake;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ScheduledFuture;
import org.apache.kafka.server.util.KafkaScheduler;
import org.apache.kafka.server.util.Scheduler;

/**
 * Runs a task at once on the caller's thread, so that a history has one outcome. A delayed task
 * waits for shutdown, which leaves the files of deleted segments lying about as a broker does for a
 * minute. A periodic task never runs.
 */
final class InlineScheduler implements Scheduler {
  /** Never started, it runs nothing and hands out futures that do nothing. */
  private final Scheduler idle = new KafkaScheduler(1);

  private final List<Runnable> delayed = new ArrayList<>();

  @Override
  public ScheduledFuture<?> schedule(String name, Runnable task, long delayMs, long periodMs) {
    if (periodMs <= 0 && delayMs <= 0) {
      task.run();
    } else if (periodMs <= 0) {
      delayed.add(task);
    }
    return idle.schedule(name, task, delayMs, periodMs);
  }

  @Override
  public void shutdown() {
    delayed.forEach(Runnable::run);
    delayed.clear();
  }

  @Override
  public void startup() {}

  @Override
  public void resizeThreadPool(int size) {}
}
