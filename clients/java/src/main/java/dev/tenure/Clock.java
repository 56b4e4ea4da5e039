package dev.tenure;

/** The protocol's clock: whole milliseconds of CLOCK_MONOTONIC, which nanoTime reads. */
final class Clock {
  static final long NEVER = Long.MAX_VALUE;

  private static final long ORIGIN = System.nanoTime();

  private Clock() {}

  static long now() {
    return (System.nanoTime() - ORIGIN) / 1_000_000;
  }
}
