import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.tenure.Hold;
import dev.tenure.Request;
import dev.tenure.TenureClient;
import dev.tenure.TenureException;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.RandomAccessFile;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.LongAccumulator;

/** Works the Java client for the conformance suite, as ../README.md describes. */
final class Driver {
  private record Block(Hold hold, CountDownLatch leave) {}

  private interface Turn {
    void take(int thread, long count) throws Exception;
  }

  private final TenureClient client = new TenureClient();
  private final Map<String, Block> blocks = new ConcurrentHashMap<>();
  private final Map<String, Thread> cancellable = new ConcurrentHashMap<>();

  public static void main(String[] args) throws IOException {
    // A fault in any thread must fail the suite at once, and not as a timeout.
    Thread.setDefaultUncaughtExceptionHandler((thread, fault) -> {
      fault.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    Driver driver = new Driver();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    emit(null, "ready");
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      driver.start(JsonParser.parseString(line).getAsJsonObject());
    }
    Runtime.getRuntime().halt(0);
  }

  private void start(JsonObject command) {
    String name = text(command, "name");
    Thread thread = new Thread(() -> {
      try {
        run(name, command);
      } catch (TenureException e) {
        String kind = e.getClass().getSimpleName().replace("Exception", "");
        emit(name, "error", "kind", kind, "message", e.getMessage());
      } catch (InterruptedException e) {
        emit(name, "cancelled");
      }
    });
    if (flag(command, "cancellable")) {
      cancellable.put(name, thread);
    }
    thread.start();
  }

  private void run(String name, JsonObject command) throws InterruptedException {
    switch (text(command, "do")) {
      case "lock" -> lock(name, command);
      case "cancel" -> cancel(name);
      case "check" -> emit(name, "checked", "valid", blocks.get(name).hold.isValid());
      case "leave" -> blocks.get(name).leave.countDown();
      case "leader" ->
          emit(name, "leader", "leader", client.leader(text(command, "lock")).orElse(null));
      case "count" -> count(name, command);
      case "pairs" -> pairs(name, command);
      default -> throw new IllegalArgumentException("unknown command: " + text(command, "do"));
    }
  }

  private void cancel(String name) {
    cancellable.remove(name).interrupt();
  }

  private void lock(String name, JsonObject command) throws InterruptedException {
    Request request = request(command);
    try (Hold hold = has(command, "waitMs")
        ? request.tryAcquire(Duration.ofMillis(number(command, "waitMs")))
        : request.acquire()) {
      Block block = new Block(hold, new CountDownLatch(1));
      blocks.put(name, block);
      emit(name, "held", "token", hold.token(), "slot", hold.slot());
      hold.onStop(() -> emit(name, "stopping"));
      block.leave.await();
    }
    emit(name, "left");
  }

  private Request request(JsonObject command) {
    String lock = text(command, "lock");
    if (!has(command, "keys")) {
      return client.leadership(lock);
    }
    List<String> keys = new ArrayList<>();
    command.getAsJsonArray("keys").forEach(key -> keys.add(key.getAsString()));
    return flag(command, "shared") ? client.shared(lock, keys) : client.exclusive(lock, keys);
  }

  @SuppressWarnings("try")
  private void count(String name, JsonObject command) throws InterruptedException {
    Request request = request(command);
    String path = text(command, "file");
    long workMs = number(command, "workMs");
    LongAccumulator longestWait = new LongAccumulator(Math::max, 0);
    long turns = repeat(command, (thread, count) -> {
      long asked = System.nanoTime();
      try (Hold hold = request.acquire()) {
        longestWait.accumulate(System.nanoTime() - asked);
        increment(path, workMs);
      }
    });
    emit(name, "done", "turns", turns, "longestWaitUs", longestWait.get() / 1_000);
  }

  private static void increment(String path, long workMs) throws IOException, InterruptedException {
    try (RandomAccessFile file = new RandomAccessFile(path, "rw")) {
      byte[] digits = new byte[32];
      long number = Long.parseLong(new String(digits, 0, file.read(digits), US_ASCII).trim());
      if (workMs > 0) {
        Thread.sleep(workMs);
      }
      file.seek(0);
      file.write(Long.toString(number + 1).getBytes(US_ASCII));
    }
  }

  private void pairs(String name, JsonObject command) throws InterruptedException {
    String lock = text(command, "lock");
    String prefix = text(command, "prefix");
    Turn pair = (thread, count) -> client.lock(lock, prefix + ":" + thread + ":" + count).close();
    emit(name, "done", "turns", repeat(command, pair));
  }

  /** Has the command's threads take turns for its time, and returns how many they took. */
  private static long repeat(JsonObject command, Turn turn) throws InterruptedException {
    long end = System.nanoTime() + number(command, "forMs") * 1_000_000;
    List<FutureTask<Long>> tasks = new ArrayList<>();
    for (int index = 0; index < number(command, "threads"); index++) {
      int thread = index;
      FutureTask<Long> task = new FutureTask<>(() -> {
        long count = 0;
        while (System.nanoTime() - end < 0) {
          turn.take(thread, count++);
        }
        return count;
      });
      tasks.add(task);
      new Thread(task).start();
    }
    long turns = 0;
    for (FutureTask<Long> task : tasks) {
      try {
        turns += task.get();
      } catch (ExecutionException e) {
        throw e.getCause() instanceof TenureException cause ? cause : new IllegalStateException(e);
      }
    }
    return turns;
  }

  private static boolean has(JsonObject command, String field) {
    return command.has(field) && !command.get(field).isJsonNull();
  }

  private static boolean flag(JsonObject command, String field) {
    return has(command, field) && command.get(field).getAsBoolean();
  }

  private static String text(JsonObject command, String field) {
    return command.get(field).getAsString();
  }

  private static long number(JsonObject command, String field) {
    return command.get(field).getAsLong();
  }

  private static void emit(String name, String type, Object... fieldsAndValues) {
    JsonObject event = new JsonObject();
    event.addProperty("event", type);
    if (name != null) {
      event.addProperty("name", name);
    }
    for (int at = 0; at < fieldsAndValues.length; at += 2) {
      String field = (String) fieldsAndValues[at];
      Object value = fieldsAndValues[at + 1];
      if (value instanceof Number number) {
        event.addProperty(field, number);
      } else if (value instanceof Boolean flag) {
        event.addProperty(field, flag);
      } else {
        event.addProperty(field, (String) value);
      }
    }
    System.out.writeBytes((event + "\n").getBytes(UTF_8));
    System.out.flush();
  }
}
