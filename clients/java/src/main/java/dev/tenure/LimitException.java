package dev.tenure;

/** The request would pass a limit, which the message names. No hold is lost. */
public final class LimitException extends TenureException {
  private static final long serialVersionUID = 1L;

  LimitException(String message) {
    super(message);
  }
}
