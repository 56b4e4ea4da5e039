package dev.tenure;

/** The wait is over, and another has the lock or is ahead in line. */
public final class BusyException extends TenureException {
  private static final long serialVersionUID = 1L;

  BusyException(String message) {
    super(message);
  }
}
