package dev.tenure;

import java.util.concurrent.atomic.AtomicReference;

/** A request for a hold, and then that hold's validity, by the rules of docs/socket.md. */
final class Claim extends Call {
  private static final String OVERDUE = "the sidecar has stopped renewing the hold";

  final StopSignal stop = new StopSignal();

  private volatile boolean granted;
  private volatile long until;
  private volatile long margin;
  /** Unlike a handover, this makes a grant useless. */
  private volatile boolean endangered;
  private final AtomicReference<String> lostBecause = new AtomicReference<>();
  private volatile Ping confirmation;

  Claim(Connection connection, long giveUpAt) {
    super(connection, giveUpAt);
  }

  /** Turns a claim that is done into a hold, or ends it and throws. */
  Hold toHold() {
    Event grant = answer();
    if (!isValid() && (endangered || isOverdue(Clock.now()))) {
      connection.release(this);
      throw new UnavailableException("the grant came too late to be used: " + stop.reason());
    }
    return new Hold(this, grant.token, grant.slot);
  }

  boolean isValid() {
    while (!stop.isRaised() && isOverdue(Clock.now())) {
      confirm().awaitUninterruptibly();
    }
    return !stop.isRaised();
  }

  /** Throws if another may have had the lock by now. */
  void checkNotLost() {
    long now = Clock.now();
    if (now >= until && lostBecause.get() == null) {
      Ping.send(connection, margin / 2, sentAt -> { }).awaitUninterruptibly();
      if (now >= until) {
        lose(stop.isRaised() ? stop.reason() : OVERDUE);
      }
    }
    if (lostBecause.get() != null) {
      throw new LostException("the hold was lost before its work ended: " + lostBecause.get());
    }
  }

  @Override
  long deadline() {
    if (!granted) {
      return super.deadline();
    }
    return stop.isRaised() || isConfirming() ? Clock.NEVER : until - margin;
  }

  @Override
  void onDeadline(SharedPings pings) {
    if (granted) {
      confirmWith(pings);
    } else {
      super.onDeadline(pings);
    }
  }

  @Override
  void onEvent(Event event) {
    switch (event.type) {
      case "granted" -> {
        until = event.until;
        margin = event.margin;
        granted = true;
        connection.sweepBy(until - margin);
      }
      case "renewed" -> {
        until = event.until;
        connection.sweepBy(until - margin);
      }
      case "stop" -> stop.raise(event.message);
      case "lost" -> lose(event.message);
      default -> { }
    }
    super.onEvent(event);
  }

  @Override
  void onDisconnected(String reason) {
    endanger(reason);
    super.onDisconnected(reason);
  }

  private boolean isOverdue(long time) {
    return time >= until - margin;
  }

  private boolean isConfirming() {
    Ping ping = confirmation;
    return ping != null && !ping.isDone();
  }

  private synchronized Ping confirm() {
    if (!isConfirming()) {
      confirmation = Ping.send(connection, margin / 2, this::judge);
    }
    return confirmation;
  }

  private synchronized void confirmWith(SharedPings pings) {
    if (!isConfirming()) {
      confirmation = pings.send(margin / 2, this::judge);
    }
  }

  /** Goes by the time of the ping, so that a pause since then cannot count against the hold. */
  private void judge(long pingedAt) {
    if (isOverdue(pingedAt)) {
      endanger(OVERDUE);
    } else {
      connection.sweepBy(until - margin);
    }
  }

  private void lose(String reason) {
    lostBecause.compareAndSet(null, reason);
    endanger(reason);
  }

  private void endanger(String reason) {
    endangered = true;
    stop.raise(reason);
  }
}
