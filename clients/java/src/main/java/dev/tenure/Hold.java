package dev.tenure;

import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Keys that are held, or a term as leader. It lasts until it is closed or the process ends, so use
 * it in a try-with-resources statement. Any thread may use or close it.
 *
 * <p>The client cannot stop your code. Long work should poll {@link #isValid}, or use
 * {@link #onStop} or {@link #awaitStop()}, and has about an eighth of the lease to stop.
 */
public final class Hold implements AutoCloseable {
  private final Claim claim;
  private final long token;
  private final int slot;
  private final AtomicBoolean closed = new AtomicBoolean();

  Hold(Claim claim, long token, int slot) {
    this.claim = claim;
    this.token = token;
    this.slot = slot;
  }

  /** {@return the fencing token, which is above that of every earlier hold on the same keys} */
  public long token() {
    return token;
  }

  /** {@return which of an Agent lock's slots is held, or 0 for keys} */
  public int slot() {
    return slot;
  }

  /**
   * {@return whether the work may go on} Once false, it stays false. If renewals are overdue, as
   * after a pause, it first asks the sidecar, for up to about an eighth of the lease.
   */
  public boolean isValid() {
    return claim.isValid();
  }

  /** {@return why the work must stop, once it must} */
  public Optional<String> stopReason() {
    return isValid() ? Optional.empty() : Optional.of(claim.stop.reason());
  }

  /**
   * Has a callback run once when the work must stop, or now if it must already. Closing the hold
   * drops the callbacks that are not yet due.
   *
   * @param callback runs on a daemon thread of its own, and may block or use the client
   */
  public void onStop(Runnable callback) {
    claim.stop.subscribe(Objects.requireNonNull(callback, "callback"));
  }

  /**
   * Waits until the work must stop, or the hold is closed.
   *
   * @throws InterruptedException if the thread is interrupted; the hold goes on
   */
  public void awaitStop() throws InterruptedException {
    claim.stop.await();
  }

  /**
   * Waits until the work must stop, the hold is closed, or the time is up.
   *
   * @param timeout how long to wait
   * @return true if the work must stop, as with {@code !isValid()}
   * @throws InterruptedException if the thread is interrupted; the hold goes on
   */
  public boolean awaitStop(Duration timeout) throws InterruptedException {
    return claim.stop.await(TimeUnit.NANOSECONDS.convert(timeout)) || !isValid();
  }

  /**
   * Says that the work has stopped, and releases the hold. A second call does nothing.
   *
   * @throws LostException if the hold had run out before; it is released all the same
   */
  @Override
  public void close() {
    if (!closed.getAndSet(true)) {
      try {
        claim.checkNotLost();
      } finally {
        claim.stop.endWork();
        claim.connection.release(claim);
      }
    }
  }

  void checkNotLost() {
    claim.checkNotLost();
  }
}
