package dev.tenure;

/** A key is empty, too long or not valid Unicode, or there are no keys or too many. */
public final class InvalidKeyException extends TenureException {
  private static final long serialVersionUID = 1L;

  InvalidKeyException(String message) {
    super(message);
  }
}
