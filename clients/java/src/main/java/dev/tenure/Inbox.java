package dev.tenure;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.stream.JsonReader;
import java.io.EOFException;
import java.io.IOException;
import java.io.StringReader;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.util.ArrayList;
import java.util.List;

/** Turns what the sidecar has sent into events. Only the connection's thread uses it. */
final class Inbox {
  /** The longest line renews 10,000 holds, and takes under 200 kB. */
  private static final int MAX_LINE_BYTES = 1 << 22;

  private final SocketChannel channel;
  private ByteBuffer unparsed = ByteBuffer.allocate(1 << 14);

  Inbox(SocketChannel channel) {
    this.channel = channel;
  }

  /** Returns the next events without waiting, and none only if no whole line has arrived. */
  List<Event> read() throws IOException {
    while (true) {
      if (!unparsed.hasRemaining()) {
        if (unparsed.capacity() >= MAX_LINE_BYTES) {
          throw new IOException("a line from the sidecar is too long");
        }
        unparsed = ByteBuffer.allocate(unparsed.capacity() * 2).put(unparsed.flip());
      }
      int count = channel.read(unparsed);
      if (count < 0) {
        throw new EOFException("the sidecar closed it");
      } else if (count == 0) {
        return List.of();
      }
      int end = unparsed.position();
      while (end > 0 && unparsed.get(end - 1) != '\n') {
        end--;
      }
      if (end > 0) {
        String lines = new String(unparsed.array(), 0, end - 1, UTF_8);
        unparsed.flip().position(end).compact();
        return parse(lines);
      }
    }
  }

  /** Reads the lines as one array, since a JsonReader costs more to make than a line to parse. */
  private static List<Event> parse(String lines) throws IOException {
    List<Event> events = new ArrayList<>();
    JsonReader json = new JsonReader(new StringReader('[' + lines.replace('\n', ',') + ']'));
    json.beginArray();
    while (json.hasNext()) {
      events.add(Event.read(json));
    }
    return events;
  }
}
