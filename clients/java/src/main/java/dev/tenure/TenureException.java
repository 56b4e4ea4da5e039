package dev.tenure;

/**
 * The base of this client's errors. It is thrown itself only if the sidecar does not understand a
 * request. No message contains a key.
 */
public class TenureException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  TenureException(String message) {
    super(message);
  }

  static TenureException of(String kind, String message) {
    return switch (kind) {
      case "Busy" -> new BusyException(message);
      case "NoSuchLock" -> new NoSuchLockException(message);
      case "Refused" -> new RefusedException(message);
      case "InvalidKey" -> new InvalidKeyException(message);
      case "Limit" -> new LimitException(message);
      case "BadRequest" -> new TenureException(message);
      default -> new UnavailableException(message);
    };
  }
}
