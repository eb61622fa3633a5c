package strake;

import org.apache.kafka.common.utils.Time;

/** A clock that moves only when it is set. */
final class Clock implements Time {
  private long now;

  void set(long milliseconds) {
    now = milliseconds;
  }

  @Override
  public long milliseconds() {
    return now;
  }

  @Override
  public long nanoseconds() {
    return now * 1_000_000;
  }

  @Override
  public void sleep(long milliseconds) {}
}
