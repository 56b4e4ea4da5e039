package dev.tenure;

/** The sidecar or the controller cannot grant anything just now. A later try may succeed. */
public final class UnavailableException extends TenureException {
  private static final long serialVersionUID = 1L;

  UnavailableException(String message) {
    super(message);
  }
}
