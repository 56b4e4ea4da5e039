package dev.tenure;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class HoldTest extends SidecarFixture {
  /** Forty requests for these are more than a socket's buffer takes. */
  private static final List<String> LARGE_KEYS =
      IntStream.range(0, 8).mapToObj(number -> number + "\0".repeat(500)).toList();

  @Test
  void closingTwiceReleasesOnce() throws Exception {
    Hold first = client.lock(ORDERS, "a", "b");
    first.close();
    assertFalse(first.isValid());
    assertTrue(first.awaitStop(Duration.ZERO));
    Hold second = client.exclusive(ORDERS, "b").tryAcquire();
    first.close();
    assertFalse(isFree("b"));
    assertFalse(second.awaitStop(Duration.ZERO));
  }

  @Test
  void aBlockedCallbackStallsNeitherTheReaderNorOtherCallbacks() throws Exception {
    Hold term = client.leadership(SCHEDULER).acquire();
    waitUntil(() -> assertDoesNotThrow(() -> client.leader(SCHEDULER)).isPresent());
    Semaphore blocker = new Semaphore(0);
    CompletableFuture<Boolean> calledOnDaemon = new CompletableFuture<>();
    term.onStop(blocker::acquireUninterruptibly);
    term.onStop(() -> calledOnDaemon.complete(Thread.currentThread().isDaemon()));
    signalSidecar("TERM");
    assertTrue(calledOnDaemon.get());
    assertFalse(term.isValid());
    assertTrue(term.stopReason().isPresent());
    String message = assertThrows(UnavailableException.class, () -> isFree("a")).getMessage();
    assertFalse(message.contains("frozen"), message);
    term.close();
    blocker.release();
  }

  @Test
  void aFrozenSidecarHangsNoTimedCallAndNoClose() throws Exception {
    Hold hold = client.lock(ORDERS, "a");
    signalSidecar("STOP");
    Request large = client.exclusive(ORDERS, LARGE_KEYS);
    var waiters = Stream.generate(() -> Task.start(() -> large.tryAcquire(Duration.ofMillis(1))))
        .limit(40).toList();
    waiters.forEach(waiter -> waiter.assertFails(UnavailableException.class));
    hold.awaitStop();
    // This outlasts the rest of the lease.
    assertThrows(UnavailableException.class, () -> large.tryAcquire(Duration.ofMillis(1)));
    assertThrows(LostException.class, hold::close);
    client.close();
  }

  @Test
  void aFrozenSidecarStopsEveryHoldThatSharesAPing() throws Exception {
    List<Hold> holds =
        IntStream.range(0, 500).mapToObj(key -> client.lock(ORDERS, "key-" + key)).toList();
    signalSidecar("STOP");
    // This only listens, whereas isValid would send a ping of its own.
    for (Hold hold : holds) {
      hold.awaitStop();
    }
    assertTrue(holds.stream().noneMatch(Hold::isValid));
  }

  @Test
  void linesThatWaitedForAFrozenSidecarArriveWhole() throws Exception {
    assertTrue(isFree("a"));
    signalSidecar("STOP");
    var readers = Stream.generate(() -> Task.waiting(client.shared(ORDERS, LARGE_KEYS)::acquire))
        .limit(40).toList();
    signalSidecar("CONT");
    for (Task<Hold> reader : readers) {
      assertTrue(reader.result().isValid());
    }
  }
}
