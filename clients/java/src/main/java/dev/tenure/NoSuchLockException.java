package dev.tenure;

/** The pod's namespace has no such lock, or the name cannot be a lock's. */
public final class NoSuchLockException extends TenureException {
  private static final long serialVersionUID = 1L;

  NoSuchLockException(String message) {
    super(message);
  }
}
