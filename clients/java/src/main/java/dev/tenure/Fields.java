package dev.tenure;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.stream.JsonWriter;
import java.io.IOException;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Objects;

/** Checks and encodes the fields of a request, all but "id" and "now", which the outbox adds. */
final class Fields {
  static final String PING = "\"op\":\"ping\"";

  /** The sidecar closes the connection on a line of 65,536 bytes. The rest is for other fields. */
  private static final int MAX_BYTES = 65_000;
  private static final int MAX_LOCK_NAME = 253;

  private Fields() {}

  static String lock(String lock, List<String> keys) {
    if (keys.isEmpty()) {
      throw new InvalidKeyException("a request needs at least one key");
    }
    StringBuilder fields = new StringBuilder("\"op\":\"lock\",").append(name(lock));
    String separator = ",\"keys\":[";
    for (String key : keys) {
      if (hasLoneSurrogate(key)) {
        throw new InvalidKeyException("a key is not valid Unicode: it has a lone surrogate");
      }
      fields.append(separator).append(quote(key));
      separator = ",";
    }
    String encoded = fields.append(']').toString();
    if (encoded.getBytes(UTF_8).length > MAX_BYTES) {
      throw new InvalidKeyException("the keys are too long: a request may have 128 keys of up to"
          + " 512 bytes each, and 4,096 bytes in all");
    }
    return encoded;
  }

  static String lead(String lock) {
    return "\"op\":\"lead\"," + name(lock);
  }

  static String leader(String lock) {
    return "\"op\":\"leader\"," + name(lock);
  }

  static String shared(String fields) {
    return fields + ",\"shared\":true";
  }

  static String waiting(String fields, long waitMs) {
    return fields + ",\"waitMs\":" + waitMs;
  }

  private static String name(String lock) {
    if (Objects.requireNonNull(lock, "lock").length() > MAX_LOCK_NAME || hasLoneSurrogate(lock)) {
      throw new NoSuchLockException("a lock's name must be valid Unicode, and at most "
          + MAX_LOCK_NAME + " characters long");
    }
    return "\"lock\":" + quote(lock);
  }

  /** Java would encode one as "?", and so make two keys into one. */
  private static boolean hasLoneSurrogate(String text) {
    for (int at = 0; at < text.length(); ) {
      int codePoint = text.codePointAt(at);
      if (codePoint >= Character.MIN_SURROGATE && codePoint <= Character.MAX_SURROGATE) {
        return true;
      }
      at += Character.charCount(codePoint);
    }
    return false;
  }

  private static String quote(String text) {
    StringWriter quoted = new StringWriter(text.length() + 2);
    try {
      new JsonWriter(quoted).value(text);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return quoted.toString();
  }
}
