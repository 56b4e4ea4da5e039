package dev.tenure;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/**
 * What to hold: keys, or a term as leader. It is immutable, and each call takes a new {@link Hold}.
 * Waiters are served in order. Holds are not re-entrant; {@link KeyLock} is.
 *
 * <p>Every call can throw a {@link TenureException} that names what was in the way, and throws
 * {@link IllegalStateException} if the client is closed.
 */
public final class Request {
  /** A longer wait counts as endless, which keeps sums of times from overflowing. */
  private static final Duration LONGEST_WAIT = Duration.ofDays(36_500);

  private final TenureClient client;
  private final String fields;

  Request(TenureClient client, String fields) {
    this.client = client;
    this.fields = fields;
  }

  /**
   * Waits in line for as long as it takes, also through an outage of the controller.
   *
   * @return the hold
   * @throws InterruptedException if the thread is interrupted, which leaves the line
   */
  public Hold acquire() throws InterruptedException {
    checkInterrupt();
    return await(send(fields, Clock.NEVER));
  }

  /**
   * Waits as {@link #acquire} does, but keeps its place if the thread is interrupted.
   *
   * @return the hold, with the thread's interrupt status preserved
   */
  public Hold acquireUninterruptibly() {
    return awaitUninterruptibly(send(fields, Clock.NEVER));
  }

  /**
   * Asks once, and waits up to 9 s for the answer. An interrupt does not end that wait.
   *
   * @return the hold
   * @throws BusyException if another has the lock or waits for it
   */
  public Hold tryAcquire() {
    return awaitUninterruptibly(sendWaiting(0));
  }

  /**
   * Waits in line for a limited time, and for one second more if the sidecar is frozen.
   *
   * @param wait how long; zero or less asks once, as {@link #tryAcquire()} does
   * @return the hold
   * @throws BusyException if another still has the lock or is ahead in line
   * @throws InterruptedException if the thread is interrupted, which leaves the line
   */
  public Hold tryAcquire(Duration wait) throws InterruptedException {
    if (wait.compareTo(LONGEST_WAIT) > 0) {
      return acquire();
    }
    checkInterrupt();
    long nanos = Math.max(0, TimeUnit.NANOSECONDS.convert(wait));
    return await(sendWaiting((nanos + 999_999) / 1_000_000));
  }

  static void checkInterrupt() throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
  }

  private Claim sendWaiting(long waitMs) {
    long answerMs = waitMs == 0 ? Call.ASK_ONCE_MS : waitMs;
    return send(Fields.waiting(fields, waitMs), Clock.now() + answerMs + Call.GRACE_MS);
  }

  private Claim send(String allFields, long giveUpAt) {
    Claim claim = new Claim(client.connection(), giveUpAt);
    claim.connection.send(claim, allFields);
    return claim;
  }

  private static Hold await(Claim claim) throws InterruptedException {
    claim.await();
    return claim.toHold();
  }

  private static Hold awaitUninterruptibly(Claim claim) {
    claim.awaitUninterruptibly();
    return claim.toHold();
  }
}
