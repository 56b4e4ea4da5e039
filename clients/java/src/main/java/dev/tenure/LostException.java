package dev.tenure;

/** A hold ran out before its work had ended, so another may have had the lock meanwhile. */
public final class LostException extends TenureException {
  private static final long serialVersionUID = 1L;

  LostException(String message) {
    super(message);
  }
}
