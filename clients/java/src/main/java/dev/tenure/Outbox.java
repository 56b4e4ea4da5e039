package dev.tenure;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;

/** The lines that wait to be written, in order. No method waits for the sidecar. */
final class Outbox {
  private final SocketChannel channel;
  private final StringBuilder lines = new StringBuilder();
  /** Held while writing, so that others can add lines meanwhile. */
  private final Object writing = new Object();
  private ByteBuffer unwritten = ByteBuffer.allocate(0);

  Outbox(SocketChannel channel) {
    this.channel = channel;
  }

  synchronized void request(long id, String fields) {
    lines.append('{').append(fields).append(",\"id\":").append(id)
        .append(",\"now\":").append(Clock.now()).append("}\n");
  }

  synchronized void release(long id) {
    lines.append("{\"op\":\"release\",\"id\":").append(id).append("}\n");
  }

  /**
   * Java's memory model knows nothing of sockets. Taking this monitor between reading a grant and
   * waking its thread lets that thread see what the last holder in this process wrote.
   */
  synchronized void seeReleases() {}

  /** Writes what the socket takes, and returns whether that was everything. */
  boolean flush() throws IOException {
    synchronized (writing) {
      if (isWritten()) {
        unwritten = take();
        return isWritten();
      }
      return false;
    }
  }

  private boolean isWritten() throws IOException {
    if (unwritten.hasRemaining()) {
      channel.write(unwritten);
    }
    return !unwritten.hasRemaining();
  }

  private synchronized ByteBuffer take() {
    ByteBuffer bytes = ByteBuffer.wrap(lines.toString().getBytes(UTF_8));
    lines.setLength(0);
    return bytes;
  }
}
