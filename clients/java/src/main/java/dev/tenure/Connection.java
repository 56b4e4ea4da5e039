package dev.tenure;

import java.io.Closeable;
import java.io.IOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;

/**
 * One socket, and the thread that reads it and watches the deadlines of its calls.
 *
 * <p>Closing the socket releases every hold, so it stays open until the last call is over, even
 * after an error. It is never in blocking mode, where an interrupt would close it.
 */
final class Connection {
  private final SocketChannel channel;
  private final Selector selector;
  private final SelectionKey interest;
  private final Inbox inbox;
  private final Outbox outbox;
  private final Map<Long, Call> calls = new ConcurrentHashMap<>();
  private final AtomicLong nextSweep = new AtomicLong(Clock.NEVER);
  /** Whether the thread will flush the outbox without being woken. */
  private final AtomicBoolean flushIsDue = new AtomicBoolean();
  private long lastId;
  private volatile boolean clientClosed;
  private volatile String endedBecause;
  private String sidecarsLastWord;

  private Connection(SocketChannel channel, Selector selector) throws IOException {
    this.channel = channel;
    this.selector = selector;
    interest = channel.register(selector, SelectionKey.OP_READ);
    inbox = new Inbox(channel);
    outbox = new Outbox(channel);
  }

  static Connection open(Path socket) {
    SocketChannel channel = null;
    Selector selector = null;
    try {
      channel = SocketChannel.open(StandardProtocolFamily.UNIX);
      channel.configureBlocking(false);
      // A Unix socket connects or fails at once, also when its backlog is full.
      if (!channel.connect(UnixDomainSocketAddress.of(socket)) && !channel.finishConnect()) {
        throw new IOException("the connection was not accepted");
      }
      selector = Selector.open();
      Connection connection = new Connection(channel, selector);
      Thread thread = new Thread(null, connection::run, "tenure-connection", 0, false);
      thread.setDaemon(true);
      thread.start();
      return connection;
    } catch (IOException e) {
      discard(selector);
      discard(channel);
      throw new NoSidecarException(socket, e);
    }
  }

  boolean isUsable() {
    return endedBecause == null && !clientClosed;
  }

  void send(Call call, String fields) {
    String refusal;
    synchronized (outbox) {
      refusal = endedBecause;
      call.id = ++lastId;
      if (refusal == null) {
        calls.put(call.id, call);
        outbox.request(call.id, fields);
      }
    }
    if (refusal != null) {
      call.onDisconnected(refusal);
      return;
    }
    // A request that raced with close() is failed by the next sweep.
    sweepBy(clientClosed ? 0 : call.deadline());
    deliver();
  }

  /** Ends a hold or a request. Any later request follows this on the socket. */
  void release(Call call) {
    outbox.release(call.id);
    deliver();
    forget(call);
  }

  void forget(Call call) {
    calls.remove(call.id);
    closeIfUnused();
  }

  /** Fails the requests that wait. Holds go on, and the socket closes after the last. */
  void closeWhenUnused() {
    clientClosed = true;
    sweepBy(0);
    closeIfUnused();
  }

  /** Has the thread look at the calls' deadlines no later than that. */
  void sweepBy(long time) {
    if (time < nextSweep.get() && time < nextSweep.getAndAccumulate(time, Math::min)) {
      selector.wakeup();
    }
  }

  /** A lone caller writes for itself, to save a thread hop. Many share one write by the thread. */
  private void deliver() {
    boolean writeHere = calls.size() <= 1 || endedBecause != null;
    if (!(writeHere && flush()) && !flushIsDue.getAndSet(true)) {
      selector.wakeup();
    }
  }

  private boolean flush() {
    try {
      return outbox.flush();
    } catch (IOException e) {
      // The thread meets the same error, once it has read the sidecar's last word.
      return false;
    }
  }

  private void run() {
    String reason = "the client's thread failed";
    try {
      while (channel.isOpen()) {
        turn();
      }
    } catch (IOException | RuntimeException e) {
      reason = sidecarsLastWord != null ? sidecarsLastWord : e.getMessage();
    } finally {
      end("the connection to the sidecar has ended: " + reason);
    }
  }

  private void turn() throws IOException {
    flushIsDue.set(false);
    boolean flushed;
    try {
      flushed = outbox.flush();
    } catch (IOException e) {
      drain();
      throw e;
    }
    interest.interestOps(SelectionKey.OP_READ | (flushed ? 0 : SelectionKey.OP_WRITE));
    // A pending interrupt would make every select return at once.
    Thread.interrupted();
    selector.select(ready -> { }, Math.max(1, nextSweep.get() - Clock.now()));
    flushIsDue.set(true);

    // Read all that had arrived by this time before judging by it, in case we were paused.
    long now = Clock.now();
    if (now >= nextSweep.get()) {
      drain();
      sweep(now);
    } else {
      receive();
    }
  }

  private void drain() throws IOException {
    boolean more = true;
    while (more) {
      more = receive();
    }
  }

  private boolean receive() throws IOException {
    List<Event> events = inbox.read();
    outbox.seeReleases();
    for (Event event : events) {
      if (event.ids.isEmpty() && event.type.equals("error")) {
        sidecarsLastWord = event.message;
      }
      for (Long id : event.ids) {
        Call call = calls.get(id);
        if (call != null) {
          call.onEvent(event);
        }
      }
    }
    return !events.isEmpty();
  }

  private void sweep(long now) {
    nextSweep.set(Clock.NEVER);
    SharedPings pings = new SharedPings(this);
    for (Call call : calls.values()) {
      if (clientClosed) {
        call.onClientClosed();
      }
      if (now >= call.deadline()) {
        call.onDeadline(pings);
      }
      nextSweep.accumulateAndGet(call.deadline(), Math::min);
    }
  }

  private void end(String reason) {
    synchronized (outbox) {
      endedBecause = reason;
    }
    calls.values().forEach(call -> call.onDisconnected(reason));
    discard(selector);
    closeIfUnused();
  }

  private void closeIfUnused() {
    if (!isUsable()) {
      synchronized (outbox) {
        if (!calls.isEmpty()) {
          return;
        }
        if (endedBecause == null) {
          endedBecause = "the client was closed";
        }
      }
      discard(channel);
      selector.wakeup();
    }
  }

  private static void discard(Closeable resource) {
    try {
      if (resource != null) {
        resource.close();
      }
    } catch (IOException ignored) {
      // The descriptor is gone all the same.
    }
  }
}
