package example;

import dev.tenure.TenureClient;
import java.util.Collections;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.Lock;

/** Five requests at once each try to sell one item, under the Keys lock "stock". */
public final class Stock {
  private static final int REQUESTS = 5;
  private static final int INITIAL_STOCK = 10;

  /** Stands for a row in a database. */
  private static int stock;

  private Stock() {}

  public static void main(String[] args) throws InterruptedException, ExecutionException {
    try (TenureClient tenure = new TenureClient()) {
      Lock item = tenure.getLock("stock", "item:42");

      CountDownLatch allHaveTried = new CountDownLatch(REQUESTS);
      race("try-lock", () -> {
        boolean won;
        try {
          won = item.tryLock();
        } finally {
          allHaveTried.countDown();
        }
        if (won) {
          try {
            allHaveTried.await(); // so that the requests overlap on every run
            sellOne();
          } finally {
            item.unlock();
          }
        }
        return won;
      });

      race("blocking lock", () -> {
        item.lock();
        try {
          sellOne();
        } finally {
          item.unlock();
        }
        return true;
      });
    }
  }

  /** Reads and then writes, so it would lose updates without a lock. */
  private static void sellOne() throws InterruptedException {
    int seen = stock;
    Thread.sleep(10);
    stock = seen - 1;
  }

  private static void race(String title, Callable<Boolean> request)
      throws InterruptedException, ExecutionException {
    stock = INITIAL_STOCK;
    int winners = 0;
    ExecutorService threads = Executors.newFixedThreadPool(REQUESTS);
    try {
      for (Future<Boolean> won : threads.invokeAll(Collections.nCopies(REQUESTS, request))) {
        winners += won.get() ? 1 : 0;
      }
    } finally {
      threads.shutdown();
    }
    System.out.printf("%s: %d of %d requests won, and the stock went from %d to %d%n",
        title, winners, REQUESTS, INITIAL_STOCK, stock);
  }
}
