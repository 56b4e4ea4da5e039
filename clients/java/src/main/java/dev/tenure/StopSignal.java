package dev.tenure;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/** Tells the application, once and for good, that the work under a hold must stop. */
final class StopSignal {
  /** Has a thread for each running callback, so a slow one delays no other, nor the connection. */
  private static final Executor CALLBACK_THREADS = Executors.newCachedThreadPool(task -> {
    Thread thread = new Thread(null, task, "tenure-callback", 0, false);
    thread.setDaemon(true);
    return thread;
  });

  private final CountDownLatch raised = new CountDownLatch(1);
  private final List<Runnable> callbacks = new ArrayList<>();
  private volatile String reason;
  private boolean workEnded;

  boolean isRaised() {
    return reason != null;
  }

  String reason() {
    return reason;
  }

  synchronized void raise(String why) {
    if (reason == null) {
      reason = why;
      raised.countDown();
      callbacks.forEach(CALLBACK_THREADS::execute);
      callbacks.clear();
    }
  }

  /** Wakes those who wait, but calls nobody back: there is no work left to stop. */
  synchronized void endWork() {
    workEnded = true;
    callbacks.clear();
    raise("the hold was closed");
  }

  synchronized void subscribe(Runnable callback) {
    if (reason == null) {
      callbacks.add(callback);
    } else if (!workEnded) {
      CALLBACK_THREADS.execute(callback);
    }
  }

  void await() throws InterruptedException {
    raised.await();
  }

  boolean await(long nanos) throws InterruptedException {
    return raised.await(nanos, TimeUnit.NANOSECONDS);
  }
}
