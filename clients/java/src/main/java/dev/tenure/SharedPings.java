package dev.tenure;

import java.util.HashMap;
import java.util.Map;
import java.util.function.LongConsumer;

/** The pings of one sweep. Each renews every hold, so one for each hold would swamp the sidecar. */
final class SharedPings {
  private final Connection connection;
  private final Map<Long, Ping> byPatience = new HashMap<>();

  SharedPings(Connection connection) {
    this.connection = connection;
  }

  Ping send(long patienceMs, LongConsumer whenDone) {
    Ping ping = byPatience.get(patienceMs);
    if (ping == null || ping.isDone()) {
      ping = Ping.send(connection, patienceMs, whenDone);
      byPatience.put(patienceMs, ping);
    } else {
      ping.alsoTell(whenDone);
    }
    return ping;
  }
}
