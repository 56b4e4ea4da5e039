package dev.tenure;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class ClientTest extends SidecarFixture {
  @Test
  void closeFailsWaitersAndLetsHoldsGoOn() {
    Hold hold = client.lock(ORDERS, "a");
    Task<Hold> waiter = Task.waiting(() -> client.lock(ORDERS, "a"));
    client.close();
    waiter.assertFails(UnavailableException.class);
    assertThrows(IllegalStateException.class, () -> client.lock(ORDERS, "b"));
    try (TenureClient other = new TenureClient(socket)) {
      assertFalse(isGranted(other.exclusive(ORDERS, "a")));
      assertTrue(hold.isValid());
      hold.close();
      waitUntil(() -> isGranted(other.exclusive(ORDERS, "a")));
    }
  }

  @Test
  void itsThreadIsADaemonThatEndsWithTheLastHold() {
    Set<Thread> before = Thread.getAllStackTraces().keySet();
    Hold hold = client.lock(ORDERS, "a");
    List<Thread> threads = Thread.getAllStackTraces().keySet().stream()
        .filter(thread -> !before.contains(thread) && thread.getName().startsWith("tenure-"))
        .toList();
    assertEquals(1, threads.size());
    assertTrue(threads.get(0).isDaemon());
    client.close();
    hold.close();
    waitUntil(() -> !threads.get(0).isAlive());
  }

  @Test
  void badKeysAreRefusedUnseenAndHarmNoHold() {
    Hold hold = client.lock(ORDERS, "a");
    List<List<String>> badKeys = List.of(
        List.of(),
        List.of(""),
        List.of("secret\ud800"),
        List.of("\udc00secret"),
        List.of("secret".repeat(100)),
        List.of("secret" + "€".repeat(30_000)),
        IntStream.range(0, 129).mapToObj(number -> "secret" + number).toList());
    for (List<String> keys : badKeys) {
      var error = assertThrows(InvalidKeyException.class,
          () -> client.exclusive(ORDERS, keys).acquire());
      assertFalse(error.getMessage().contains("secret"));
    }
    assertFalse(isFree("a"));
    assertTrue(hold.isValid());
  }

  @Test
  void unusualKeysStayDistinct() {
    List<String> keys = List.of("?", "😀", "😁", "\n", "\\n", "\"", "\0", "\u2028");
    keys.forEach(key -> client.exclusive(ORDERS, key).tryAcquire());
    keys.forEach(key -> assertFalse(isFree(key)));
  }

  @Test
  void errorsHaveTypes() {
    assertThrows(NoSuchLockException.class, () -> client.lock("absent", "a"));
    assertThrows(NoSuchLockException.class, () -> client.lock("x".repeat(70_000), "a"));
    assertThrows(RefusedException.class, () -> client.lock(SCHEDULER, "a"));
  }

  @Test
  void reconnectsAfterARestart() throws Exception {
    Hold hold = client.lock(ORDERS, "a");
    Task<Hold> waiter = Task.waiting(() -> client.lock(ORDERS, "a"));
    killSidecar();
    waiter.assertFails(UnavailableException.class);
    hold.awaitStop();
    String message = assertThrows(NoSidecarException.class, () -> isFree("b")).getMessage();
    assertTrue(message.contains(socket.toString()) && message.contains("TENURE_SOCKET"), message);
    startSidecar();
    assertTrue(client.lock(ORDERS, "a").token() > hold.token());
    assertFalse(hold.isValid());
  }
}
