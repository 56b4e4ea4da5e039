package dev.tenure;

import java.nio.file.Path;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.Optional;

/**
 * A client of the Tenure sidecar. Keep one for the process: it is thread-safe, and carries all its
 * holds on one connection. It connects on the first request, and anew after the sidecar restarts.
 *
 * <pre>{@code
 * try (Hold hold = tenure.lock("orders", "order:123")) {
 *   charge(order, hold.token());
 * }
 * }</pre>
 */
public final class TenureClient implements AutoCloseable {
  private static final String DEFAULT_SOCKET = "/var/run/tenure/sidecar.sock";

  private final Path socket;
  private final Ownerships ownerships = new Ownerships();
  private volatile Connection connection;
  private boolean closed;

  /** Uses the socket at {@code $TENURE_SOCKET}, or else {@code /var/run/tenure/sidecar.sock}. */
  public TenureClient() {
    this(configuredSocket());
  }

  /**
   * Uses the given socket.
   *
   * @param socket where the sidecar or {@code tenure dev} listens
   */
  public TenureClient(Path socket) {
    this.socket = Objects.requireNonNull(socket, "socket");
  }

  /**
   * Waits for keys, all or none. Short for {@code exclusive(lock, keys).acquireUninterruptibly()}.
   *
   * @param lock the name of a lock in mode Keys
   * @param keys 1 to 128 keys of 1 to 512 bytes each, and 4,096 bytes in all
   * @return the hold
   * @throws TenureException if the keys cannot be had by waiting
   */
  public Hold lock(String lock, String... keys) {
    return exclusive(lock, keys).acquireUninterruptibly();
  }

  /**
   * Describes a hold that shares its keys with no other.
   *
   * @param lock the name of a lock in mode Keys
   * @param keys 1 to 128 keys of 1 to 512 bytes each, and 4,096 bytes in all
   * @return the request, not yet sent
   * @throws InvalidKeyException here or when the request is sent, if the keys are not valid
   */
  public Request exclusive(String lock, String... keys) {
    return exclusive(lock, List.of(keys));
  }

  /**
   * Is {@link #exclusive(String, String...)} for a collection.
   *
   * @param lock the name of a lock in mode Keys
   * @param keys the keys
   * @return the request, not yet sent
   */
  public Request exclusive(String lock, Collection<String> keys) {
    return new Request(this, Fields.lock(lock, List.copyOf(keys)));
  }

  /**
   * Describes a hold that shares its keys with other shared holds.
   *
   * @param lock the name of a lock in mode Keys
   * @param keys as for {@link #exclusive(String, String...)}
   * @return the request, not yet sent
   */
  public Request shared(String lock, String... keys) {
    return shared(lock, List.of(keys));
  }

  /**
   * Is {@link #shared(String, String...)} for a collection.
   *
   * @param lock the name of a lock in mode Keys
   * @param keys the keys
   * @return the request, not yet sent
   */
  public Request shared(String lock, Collection<String> keys) {
    return new Request(this, Fields.shared(Fields.lock(lock, List.copyOf(keys))));
  }

  /**
   * Describes a term as leader.
   *
   * @param lock the name of a lock in mode Agent
   * @return the request, not yet sent
   */
  public Request leadership(String lock) {
    return new Request(this, Fields.lead(lock));
  }

  /**
   * Asks who leads, and waits up to 9 s for the answer. It lags: only a hold allows work.
   *
   * @param lock the name of a lock in mode Agent
   * @return the pod that holds the lowest held slot, if any does
   * @throws InterruptedException if the thread is interrupted
   * @throws TenureException if there is no answer
   */
  public Optional<String> leader(String lock) throws InterruptedException {
    String fields = Fields.leader(lock);
    Call call = new Call(connection(), Clock.now() + Call.ASK_ONCE_MS + Call.GRACE_MS);
    call.connection.send(call, fields);
    call.await();
    Event answer = call.answer();
    call.connection.forget(call);
    return Optional.ofNullable(answer.name);
  }

  /**
   * Views a key as a re-entrant lock, which is the write lock of {@link #getReadWriteLock}.
   *
   * @param lock the name of a lock in mode Keys
   * @param key 1 to 512 bytes of text
   * @return the view, which is cheap to make and need not be kept
   */
  public KeyLock getLock(String lock, String key) {
    return new KeyLock(exclusive(lock, key), ownerships, new Ownerships.Key(lock, key), false);
  }

  /**
   * Views a key as a re-entrant read-write lock.
   *
   * @param lock the name of a lock in mode Keys
   * @param key 1 to 512 bytes of text
   * @return the view, which is cheap to make and need not be kept
   */
  public KeyReadWriteLock getReadWriteLock(String lock, String key) {
    KeyLock read = new KeyLock(shared(lock, key), ownerships, new Ownerships.Key(lock, key), true);
    return new KeyReadWriteLock(read, getLock(lock, key));
  }

  /**
   * Refuses new requests, and fails those that wait with {@link UnavailableException}. It returns
   * at once. Holds go on, since their work may still run, and the socket closes after the last.
   */
  @Override
  public synchronized void close() {
    closed = true;
    if (connection != null) {
      connection.closeWhenUnused();
    }
  }

  Connection connection() {
    Connection current = connection;
    return current != null && current.isUsable() ? current : connect();
  }

  private synchronized Connection connect() {
    if (closed) {
      throw new IllegalStateException("the Tenure client is closed");
    }
    if (connection == null || !connection.isUsable()) {
      connection = Connection.open(socket);
    }
    return connection;
  }

  private static Path configuredSocket() {
    String path = System.getenv("TENURE_SOCKET");
    return Path.of(path == null || path.isEmpty() ? DEFAULT_SOCKET : path);
  }
}
