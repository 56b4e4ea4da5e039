package dev.tenure;

import java.util.HashMap;
import java.util.Map;

/** What each thread has locked through one client's {@link KeyLock} views. */
final class Ownerships {
  record Key(String lock, String key) {}

  /** One hold, which lasts until both counts are zero. */
  static final class Ownership {
    final Hold hold;
    int reads;
    int writes;

    Ownership(Hold hold) {
      this.hold = hold;
    }
  }

  private final ThreadLocal<Map<Key, Ownership>> owned = ThreadLocal.withInitial(HashMap::new);

  /** Returns the current thread's ownership, or null. */
  Ownership find(Key key) {
    return owned.get().get(key);
  }

  Ownership begin(Key key, Hold hold) {
    Ownership ownership = new Ownership(hold);
    owned.get().put(key, ownership);
    return ownership;
  }

  void end(Key key) {
    owned.get().remove(key).hold.close();
  }
}
