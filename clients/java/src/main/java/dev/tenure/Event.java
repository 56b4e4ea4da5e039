package dev.tenure;

import com.google.gson.stream.JsonReader;
import com.google.gson.stream.JsonToken;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** One line from the sidecar. */
final class Event {
  String type = "";
  /** From "id" or "ids". Empty in the error that precedes the end of a connection. */
  final List<Long> ids = new ArrayList<>(1);
  long token;
  int slot;
  long until;
  long margin;
  String kind = "";
  String message = "";
  String name;

  /** Fields that are unknown, or of another type in some later kind of event, are skipped. */
  static Event read(JsonReader json) throws IOException {
    Event event = new Event();
    json.beginObject();
    while (json.hasNext()) {
      String field = json.nextName();
      switch (json.peek()) {
        case STRING -> event.readString(field, json);
        case NUMBER -> event.readNumber(field, json);
        case BEGIN_ARRAY -> event.readArray(field, json);
        default -> json.skipValue();
      }
    }
    json.endObject();
    return event;
  }

  private void readString(String field, JsonReader json) throws IOException {
    switch (field) {
      case "event" -> type = json.nextString();
      case "kind" -> kind = json.nextString();
      case "message" -> message = json.nextString();
      case "name" -> name = json.nextString();
      default -> json.skipValue();
    }
  }

  private void readNumber(String field, JsonReader json) throws IOException {
    switch (field) {
      case "id" -> ids.add(json.nextLong());
      case "token" -> token = json.nextLong();
      case "slot" -> slot = json.nextInt();
      case "until" -> until = json.nextLong();
      case "margin" -> margin = json.nextLong();
      default -> json.skipValue();
    }
  }

  private void readArray(String field, JsonReader json) throws IOException {
    json.beginArray();
    while (json.hasNext()) {
      if (field.equals("ids") && json.peek() == JsonToken.NUMBER) {
        ids.add(json.nextLong());
      } else {
        json.skipValue();
      }
    }
    json.endArray();
  }
}
