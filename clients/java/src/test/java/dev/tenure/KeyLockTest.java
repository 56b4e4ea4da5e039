package dev.tenure;

import static java.util.concurrent.TimeUnit.DAYS;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.concurrent.Executors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class KeyLockTest extends SidecarFixture {
  @Test
  void isReentrantAcrossViewsAndReleasedByTheLastUnlock() {
    KeyLock first = client.getLock(ORDERS, "a");
    KeyLock second = client.getReadWriteLock(ORDERS, "a").writeLock();
    first.lock();
    long token = first.token();
    assertTrue(second.tryLock());
    assertEquals(token, second.token());
    first.unlock();
    assertFalse(isFree("a"));
    second.unlock();
    assertTrue(isFree("a"));
    first.lock();
    assertTrue(first.token() > token);
  }

  @Test
  void belongsToOneThread() throws Exception {
    KeyLock lock = client.getLock(ORDERS, "a");
    lock.lock();
    assertFalse(Task.start(lock::tryLock).result());
    assertFalse(Task.start(() -> lock.tryLock(20, MILLISECONDS)).result());
    assertFalse(Task.start(() -> lock.tryLock(Long.MIN_VALUE, DAYS)).result());
    assertFalse(Task.start(lock::isValid).result());
    Task.start(lock::token).assertFails(IllegalMonitorStateException.class);
    Task.start(Executors.callable(lock::unlock)).assertFails(IllegalMonitorStateException.class);
    assertTrue(lock.isValid());
  }

  @Test
  void losesNoUpdateToAPlainField() throws Exception {
    int[] counter = {0};
    KeyLock lock = client.getLock(ORDERS, "a");
    Runnable count = () -> {
      for (int turn = 0; turn < 100; turn++) {
        lock.lock();
        int seen = counter[0];
        Thread.yield();
        counter[0] = seen + 1;
        lock.unlock();
      }
    };
    var tasks = Stream.generate(() -> Task.start(Executors.callable(count))).limit(8).toList();
    for (var task : tasks) {
      task.result();
    }
    assertEquals(800, counter[0]);
  }

  @Test
  void readersShareAndKeepWritersOut() throws Exception {
    KeyReadWriteLock lock = client.getReadWriteLock(ORDERS, "a");
    lock.readLock().lock();
    assertFalse(Task.start(lock.writeLock()::tryLock).result());
    assertTrue(Task.start(lock.readLock()::tryLock).result());
  }

  @Test
  void aReaderReentersPastAWaitingWriter() throws Exception {
    KeyReadWriteLock lock = client.getReadWriteLock(ORDERS, "a");
    lock.readLock().lock();
    Task<Boolean> writer = Task.waiting(() -> lock.writeLock().tryLock(Long.MAX_VALUE, DAYS));
    assertTrue(lock.readLock().tryLock());
    lock.readLock().unlock();
    lock.readLock().unlock();
    assertTrue(writer.result());
  }

  @Test
  void aReadInsideAWriteStaysProtectedAfterTheWrite() {
    KeyReadWriteLock lock = client.getReadWriteLock(ORDERS, "a");
    lock.writeLock().lock();
    lock.readLock().lock();
    lock.writeLock().unlock();
    assertFalse(isFree("a"));
    assertTrue(lock.readLock().isValid());
    assertThrows(IllegalMonitorStateException.class, lock.writeLock()::unlock);
    lock.readLock().unlock();
    assertTrue(isFree("a"));
  }

  @Test
  void anUpgradeIsRefusedAndKeepsTheRead() {
    KeyLock read = client.getReadWriteLock(ORDERS, "a").readLock();
    KeyLock write = client.getLock(ORDERS, "a");
    read.lock();
    String message = assertThrows(IllegalMonitorStateException.class, write::lock).getMessage();
    assertTrue(message.contains("upgraded"), message);
    assertThrows(IllegalMonitorStateException.class, write::tryLock);
    assertFalse(isFree("a"));
    read.unlock();
    assertTrue(write.tryLock());
  }

  @Test
  void aLostLockRefusesReentryAndThrowsOnEachUnlock() throws Exception {
    KeyLock lock = client.getLock(ORDERS, "a");
    lock.lock();
    lock.lock();
    killSidecar();
    waitUntil(() -> {
      try {
        lock.lock();
        lock.unlock();
        return false;
      } catch (LostException e) {
        return true;
      }
    });
    assertThrows(LostException.class, lock::lock);
    assertThrows(LostException.class, lock::unlock);
    assertThrows(LostException.class, lock::unlock);
    assertFalse(lock.isHeldByCurrentThread());
  }
}
