package dev.tenure;

import dev.tenure.Ownerships.Ownership;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;

/**
 * One key as a fair {@link Lock}. It is re-entrant for each thread, across all of one client's
 * views of the same lock and key. A {@link Hold} that was taken directly counts as another owner.
 *
 * <p>Every way to lock can throw a {@link TenureException}, and then leaves the count as it was.
 * Locking again under a hold that was lost throws {@link LostException}.
 */
public final class KeyLock implements Lock {
  private final Request request;
  private final Ownerships ownerships;
  private final Ownerships.Key key;
  private final boolean forReading;

  KeyLock(Request request, Ownerships ownerships, Ownerships.Key key, boolean forReading) {
    this.request = request;
    this.ownerships = ownerships;
    this.key = key;
    this.forReading = forReading;
  }

  /** Waits for the key, and keeps its place and the interrupt status if interrupted. */
  @Override
  public void lock() {
    if (!reenter()) {
      enter(request.acquireUninterruptibly());
    }
  }

  /**
   * Waits for the key.
   *
   * @throws InterruptedException if the thread is interrupted, on entry or while it waits
   */
  @Override
  public void lockInterruptibly() throws InterruptedException {
    Request.checkInterrupt();
    if (!reenter()) {
      enter(request.acquire());
    }
  }

  /**
   * Asks for the key once, and waits up to 9 s for the answer.
   *
   * @return false if another has the key or waits for it
   * @throws UnavailableException if nobody can tell
   */
  @Override
  public boolean tryLock() {
    try {
      if (!reenter()) {
        enter(request.tryAcquire());
      }
      return true;
    } catch (BusyException e) {
      return false;
    }
  }

  /**
   * Waits for the key for a limited time, as {@link Request#tryAcquire(Duration)} does.
   *
   * @param time how long to wait
   * @param unit the unit of that time
   * @return false if another still has the key or is ahead in line
   * @throws InterruptedException if the thread is interrupted, on entry or while it waits
   * @throws UnavailableException if nobody can tell
   */
  @Override
  public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
    Request.checkInterrupt();
    try {
      if (!reenter()) {
        enter(request.tryAcquire(Duration.ofNanos(unit.toNanos(time))));
      }
      return true;
    } catch (BusyException e) {
      return false;
    }
  }

  /**
   * Undoes one locking, and releases the key after the thread's last.
   *
   * @throws IllegalMonitorStateException if the thread does not hold this lock
   * @throws LostException if the hold had run out before; it is unlocked all the same
   */
  @Override
  public void unlock() {
    Ownership ownership = owned();
    count(ownership, -1);
    if (ownership.reads == 0 && ownership.writes == 0) {
      ownerships.end(key);
    } else {
      ownership.hold.checkNotLost();
    }
  }

  /**
   * Is not supported.
   *
   * @return nothing
   * @throws UnsupportedOperationException always
   */
  @Override
  public Condition newCondition() {
    throw new UnsupportedOperationException("a Tenure lock has no conditions");
  }

  /** {@return whether this thread has locked more often than unlocked} See {@link #isValid}. */
  public boolean isHeldByCurrentThread() {
    Ownership ownership = ownerships.find(key);
    return ownership != null && (forReading ? ownership.reads : ownership.writes) > 0;
  }

  /** {@return whether this thread holds the lock, and its work may go on} */
  public boolean isValid() {
    return isHeldByCurrentThread() && owned().hold.isValid();
  }

  /**
   * {@return the fencing token of this thread's hold, which re-entry does not change}
   *
   * @throws IllegalMonitorStateException if the thread does not hold this lock
   */
  public long token() {
    return owned().hold.token();
  }

  /**
   * Is {@link Hold#onStop} for this thread's hold.
   *
   * @param callback runs on another thread, when the work must stop
   * @throws IllegalMonitorStateException if the thread does not hold this lock
   */
  public void onStop(Runnable callback) {
    owned().hold.onStop(callback);
  }

  private Ownership owned() {
    if (!isHeldByCurrentThread()) {
      throw new IllegalMonitorStateException("the current thread does not hold this lock");
    }
    return ownerships.find(key);
  }

  private void enter(Hold hold) {
    count(ownerships.begin(key, hold), 1);
  }

  private boolean reenter() {
    Ownership ownership = ownerships.find(key);
    if (ownership == null) {
      return false;
    }
    if (!forReading && ownership.writes == 0) {
      throw new IllegalMonitorStateException("a read lock cannot be upgraded to a write lock:"
          + " unlock it first, or take the write lock from the start");
    }
    ownership.hold.checkNotLost();
    count(ownership, 1);
    return true;
  }

  private void count(Ownership ownership, int change) {
    if (forReading) {
      ownership.reads = Math.addExact(ownership.reads, change);
    } else {
      ownership.writes = Math.addExact(ownership.writes, change);
    }
  }
}
