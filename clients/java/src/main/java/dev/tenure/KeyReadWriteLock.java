package dev.tenure;

import java.util.concurrent.locks.ReadWriteLock;

/**
 * One key as a re-entrant {@link ReadWriteLock}. Readers never starve a writer.
 *
 * <p>A writer may take the read lock too. If it then unlocks the write lock, the key stays
 * exclusively its own until it has unlocked the read lock, so other readers wait until then.
 *
 * <p>A thread that has only the read lock would wait for itself if it asked for the write lock.
 * Every such attempt throws {@link IllegalMonitorStateException} instead.
 */
public final class KeyReadWriteLock implements ReadWriteLock {
  private final KeyLock readLock;
  private final KeyLock writeLock;

  KeyReadWriteLock(KeyLock readLock, KeyLock writeLock) {
    this.readLock = readLock;
    this.writeLock = writeLock;
  }

  /** {@return the lock that readers share} */
  @Override
  public KeyLock readLock() {
    return readLock;
  }

  /** {@return the exclusive lock} */
  @Override
  public KeyLock writeLock() {
    return writeLock;
  }
}
