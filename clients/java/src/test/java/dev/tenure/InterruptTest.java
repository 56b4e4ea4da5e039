package dev.tenure;

import static java.util.concurrent.TimeUnit.DAYS;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.concurrent.ExecutionException;
import org.junit.jupiter.api.Test;

class InterruptTest extends SidecarFixture {
  @Test
  void anInterruptedWaiterLeavesTheLineAndOtherHoldsGoOn() {
    Hold hold = client.lock(ORDERS, "a");
    Task<Hold> waiter = Task.waiting(client.exclusive(ORDERS, "a")::acquire);
    waiter.thread().interrupt();
    waiter.assertFails(InterruptedException.class);
    assertFalse(isFree("a"));
    assertTrue(hold.isValid());
    hold.close();
    assertTrue(isFree("a"));
  }

  @Test
  void aPendingInterruptClosesNoSocket() {
    Thread.currentThread().interrupt();
    Hold hold = client.lock(ORDERS, "a");
    client.lock(ORDERS, "b").close();
    assertFalse(isFree("a"));
    assertTrue(hold.isValid());
    assertTrue(Thread.interrupted());
  }

  @Test
  void lockKeepsItsPlaceAndTheInterruptStatus() throws Exception {
    Hold hold = client.lock(ORDERS, "a");
    KeyLock lock = client.getLock(ORDERS, "a");
    Task<Boolean> waiter = Task.waiting(() -> {
      lock.lock();
      return lock.isValid() && Thread.interrupted();
    });
    waiter.thread().interrupt();
    assertFalse(isFree("a"));
    hold.close();
    assertTrue(waiter.result());
  }

  @Test
  void aPendingInterruptIsThrownAndClearedEvenOnReentry() {
    KeyLock lock = client.getLock(ORDERS, "a");
    lock.lock();
    Thread.currentThread().interrupt();
    assertThrows(InterruptedException.class, lock::lockInterruptibly);
    assertFalse(Thread.interrupted());
    Thread.currentThread().interrupt();
    assertThrows(InterruptedException.class, () -> lock.tryLock(1, DAYS));
    lock.unlock();
    assertTrue(isFree("a"));
  }

  @Test
  void anInterruptThatRacesWithTheGrantLeaksNoHold() throws Exception {
    for (int round = 0; round < 100; round++) {
      Hold hold = client.lock(ORDERS, "a");
      Task<Hold> waiter = Task.waiting(client.exclusive(ORDERS, "a")::acquire);
      hold.close();
      waiter.thread().interrupt();
      try {
        waiter.result().close();
      } catch (ExecutionException e) {
        assertInstanceOf(InterruptedException.class, e.getCause());
      }
      assertTrue(isFree("a"));
    }
  }
}
