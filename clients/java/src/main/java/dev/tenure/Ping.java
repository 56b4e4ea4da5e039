package dev.tenure;

import java.util.ArrayList;
import java.util.List;
import java.util.function.LongConsumer;

/** Fetches the renewals that are due. It is done on its pong, or when none can be expected. */
final class Ping extends Call {
  private final long sentAt;
  private final List<LongConsumer> whenDone = new ArrayList<>();

  private Ping(Connection connection, long sentAt, long patienceMs, LongConsumer whenDone) {
    super(connection, sentAt + patienceMs);
    this.sentAt = sentAt;
    this.whenDone.add(whenDone);
  }

  /** Sends a ping, which passes the time of its sending to whenDone. */
  static Ping send(Connection connection, long patienceMs, LongConsumer whenDone) {
    Ping ping = new Ping(connection, Clock.now(), patienceMs, whenDone);
    connection.send(ping, Fields.PING);
    return ping;
  }

  /** For the connection's thread, which is also the one that ends a ping. */
  void alsoTell(LongConsumer listener) {
    whenDone.add(listener);
  }

  @Override
  void onClientClosed() {
    // Holds outlive the client, and so must their pings.
  }

  @Override
  void onDone() {
    connection.forget(this);
    whenDone.forEach(listener -> listener.accept(sentAt));
  }
}
