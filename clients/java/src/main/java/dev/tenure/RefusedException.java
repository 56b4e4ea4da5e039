package dev.tenure;

/** The pod is no candidate, the lock is in another mode, or the credentials are bad. */
public final class RefusedException extends TenureException {
  private static final long serialVersionUID = 1L;

  RefusedException(String message) {
    super(message);
  }
}
