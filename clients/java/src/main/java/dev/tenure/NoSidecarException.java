package dev.tenure;

import java.io.IOException;
import java.nio.file.Path;

/** Nothing accepts connections at the socket's path. */
public final class NoSidecarException extends TenureException {
  private static final long serialVersionUID = 1L;

  NoSidecarException(Path socket, IOException cause) {
    super("no Tenure sidecar answers at " + socket + " (" + cause.getMessage() + "): add the"
        + " sidecar to the pod, set TENURE_SOCKET to its socket, or run `tenure dev` on a laptop");
    initCause(cause);
  }
}
