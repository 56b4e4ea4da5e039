package dev.tenure;

import java.util.concurrent.CountDownLatch;

/**
 * A request and its answer. The connection's thread calls the "on" methods, and so also decides
 * that an answer is late: unlike a waiting caller, it knows that none lies unread after a pause.
 */
class Call {
  /** The sidecar gives the controller 8 s to answer a request that does not wait in line. */
  static final long ASK_ONCE_MS = 8_000;
  /** A sidecar whose answer is this late is frozen. */
  static final long GRACE_MS = 1_000;

  final Connection connection;
  /** Set by the connection, before it sends the request. */
  long id;

  private final long giveUpAt;
  private final CountDownLatch done = new CountDownLatch(1);
  private Event answer;
  private String failure;

  Call(Connection connection, long giveUpAt) {
    this.connection = connection;
    this.giveUpAt = giveUpAt;
  }

  /** When onDeadline is due. */
  long deadline() {
    return isDone() ? Clock.NEVER : giveUpAt;
  }

  void onDeadline(SharedPings pings) {
    fail("the sidecar did not answer in time: it may be frozen");
  }

  void onEvent(Event event) {
    switch (event.type) {
      case "granted", "leader", "pong", "error" -> finish(event, null);
      default -> { }
    }
  }

  void onClientClosed() {
    fail("the client was closed");
  }

  void onDisconnected(String reason) {
    fail(reason);
  }

  /** Runs once, before any caller wakes. */
  void onDone() {}

  final boolean isDone() {
    return done.getCount() == 0;
  }

  /** Withdraws the request if the thread is interrupted. */
  final void await() throws InterruptedException {
    try {
      done.await();
    } catch (InterruptedException e) {
      connection.release(this);
      throw e;
    }
  }

  final void awaitUninterruptibly() {
    boolean interrupted = false;
    while (!isDone()) {
      try {
        done.await();
      } catch (InterruptedException e) {
        interrupted = true;
      }
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  /** Returns the answer of a call that is done, or ends the call and throws its error. */
  final Event answer() {
    if (answer == null) {
      connection.release(this);
      throw new UnavailableException(failure);
    } else if (answer.type.equals("error")) {
      connection.forget(this);
      throw TenureException.of(answer.kind, answer.message);
    }
    return answer;
  }

  private void fail(String reason) {
    finish(null, reason);
  }

  private void finish(Event event, String reason) {
    if (!isDone()) {
      answer = event;
      failure = reason;
      onDone();
      done.countDown();
    }
  }
}
