package dev.tenure;

import java.util.function.LongConsumer;

/** Fetches the renewals that are due. It is done on its pong, or when none can be expected. */
final class Ping extends Call {
  private final long sentAt;
  private final LongConsumer whenDone;

  private Ping(Connection connection, long sentAt, long patienceMs, LongConsumer whenDone) {
    super(connection, sentAt + patienceMs);
    this.sentAt = sentAt;
    this.whenDone = whenDone;
  }

  /** Sends a ping, which passes the time of its sending to whenDone. */
  static Ping send(Connection connection, long patienceMs, LongConsumer whenDone) {
    Ping ping = new Ping(connection, Clock.now(), patienceMs, whenDone);
    connection.send(ping, Fields.PING);
    return ping;
  }

  @Override
  void onClientClosed() {
    // Holds outlive the client, and so must their pings.
  }

  @Override
  void onDone() {
    connection.forget(this);
    whenDone.accept(sentAt);
  }
}
