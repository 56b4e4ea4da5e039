package dev.tenure;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Gives each test a real `tenure dev` of its own, and a client. */
@Timeout(value = 10, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
abstract class SidecarFixture {
  static final String ORDERS = "orders";
  static final String SCHEDULER = "scheduler";

  Path socket;
  TenureClient client;
  private Process sidecar;

  /** Work on another thread. */
  record Task<T>(Thread thread, FutureTask<T> outcome) {
    static <T> Task<T> start(Callable<T> work) {
      FutureTask<T> outcome = new FutureTask<>(work);
      Thread thread = new Thread(outcome);
      thread.setDaemon(true);
      thread.start();
      return new Task<>(thread, outcome);
    }

    /** Returns once the work waits for an answer, and so is ahead of the client's next request. */
    static <T> Task<T> waiting(Callable<T> work) {
      Task<T> task = start(work);
      waitUntil(() -> task.thread.getState() == Thread.State.WAITING);
      return task;
    }

    T result() throws InterruptedException, ExecutionException {
      return outcome.get();
    }

    void assertFails(Class<? extends Throwable> type) {
      assertInstanceOf(type, assertThrows(ExecutionException.class, outcome::get).getCause());
    }
  }

  @BeforeEach
  void start(@TempDir Path directory) throws IOException {
    socket = directory.resolve("sidecar.sock");
    client = new TenureClient(socket);
    startSidecar();
  }

  @AfterEach
  void stop() throws InterruptedException {
    client.close();
    if (sidecar != null) {
      killSidecar();
    }
  }

  void startSidecar() throws IOException {
    String binary = System.getenv("TENURE");
    assertNotNull(binary, "set TENURE to the path of a tenure binary");
    sidecar = new ProcessBuilder(binary, "dev", "--socket", socket.toString(), "--lease", "2s",
        "--lock", ORDERS + "=Keys", "--lock", SCHEDULER + "=Agent")
        .redirectErrorStream(true).redirectOutput(socket.resolveSibling("log").toFile()).start();
    waitUntil(() -> {
      assertTrue(sidecar.isAlive(), "tenure dev has exited");
      try (SocketChannel probe = SocketChannel.open(UnixDomainSocketAddress.of(socket))) {
        return probe.isConnected();
      } catch (IOException e) {
        return false;
      }
    });
  }

  void killSidecar() throws InterruptedException {
    sidecar.destroyForcibly().waitFor();
  }

  void signalSidecar(String signal) throws IOException, InterruptedException {
    String command = "kill -" + signal + " " + sidecar.pid();
    assertEquals(0, new ProcessBuilder("sh", "-c", command).start().waitFor());
  }

  boolean isFree(String key) {
    return isGranted(client.exclusive(ORDERS, key));
  }

  static boolean isGranted(Request request) {
    try {
      request.tryAcquire().close();
      return true;
    } catch (BusyException e) {
      return false;
    }
  }

  static void waitUntil(BooleanSupplier condition) {
    long deadline = System.nanoTime() + 5_000_000_000L;
    while (!condition.getAsBoolean()) {
      assertTrue(System.nanoTime() - deadline < 0, "the condition never came true");
      LockSupport.parkNanos(2_000_000);
    }
  }
}
