import gc
import os
import random
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import tenure
from support import PATIENCE, SidecarTest, eventually, in_thread, take


class Threads(SidecarTest):
    def test_threads_take_turns(self) -> None:
        tokens: list[int] = []

        def work() -> None:
            for _ in range(100):
                with self.client.lock("orders", "a") as hold:
                    seen = tokens.copy()
                    os.sched_yield()
                    tokens[:] = [*seen, hold.token]

        for thread in [in_thread(work) for _ in range(8)]:
            thread.result(PATIENCE)
        self.assertEqual(len(tokens), 800)
        self.assertEqual(tokens, sorted(set(tokens)))

    def test_a_thread_takes_over_reading_from_one_that_has_its_answer(self) -> None:
        waiters = []
        for key in "abc":
            block = self.enterContext(ExitStack())
            block.enter_context(self.rival.lock("orders", key, shared=True))
            waiters.append((block, in_thread(partial(take, self.client, key))))
            self.await_writer(key)
        for block, waiter in waiters:
            block.close()
            self.assertGreater(waiter.result(PATIENCE), 0)


class Signals(SidecarTest):
    def on_signal(self, handler: Callable[[], object]) -> Callable[[], None]:
        """Returns a function with which another thread sends the signal."""
        self.addCleanup(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, lambda *_: handler()))
        return partial(signal.pthread_kill, threading.get_ident(), signal.SIGUSR1)

    def signal_the_wait_for(self, key: str, handler: Callable[[], object]) -> None:
        send = self.on_signal(handler)

        def strike() -> None:
            self.await_writer(key)
            send()

        in_thread(strike)

    def test_a_handler_can_lock_while_its_own_thread_waits(self) -> None:
        with ExitStack() as block:
            block.enter_context(self.rival.lock("orders", "a", shared=True))
            tokens = []

            def handler() -> None:
                tokens.append(take(self.client, "b", wait=2))
                block.close()

            self.signal_the_wait_for("a", handler)
            self.assertGreater(take(self.client, "a"), tokens[0])

    def test_an_interrupted_wait_leaves_the_line(self) -> None:
        with self.client.lock("orders", "a", shared=True) as hold:
            self.signal_the_wait_for("a", partial(signal.default_int_handler, signal.SIGINT, None))
            with self.assertRaises(KeyboardInterrupt):
                take(self.client, "a", wait=PATIENCE)
            self.assertGreater(take(self.client, "a", wait=0, shared=True), hold.token)

    def test_a_signal_handler_can_close_the_client_that_it_interrupts(self) -> None:
        with self.rival.lock("orders", "a", shared=True):
            self.signal_the_wait_for("a", self.client.close)
            with self.assertRaisesRegex(tenure.Unavailable, "closed"):
                take(self.client, "a", wait=PATIENCE)

    def test_interrupts_at_random_moments_leave_the_connection_usable(self) -> None:
        def interrupt(*_: object) -> None:
            raise KeyboardInterrupt

        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, interrupt))
        gc.collect()  # Python would swallow an interrupt that struck in a finalizer.
        with self.client.lock("orders", "kept") as hold:
            for attempt in range(500):
                with self.assertRaises(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
                    while True:
                        take(self.client, f"{attempt}")
            self.assertGreater(in_thread(partial(take, self.client, "after")).result(PATIENCE), hold.token)
            self.assertTrue(hold.valid)


class FrozenSidecar(SidecarTest):
    def test_nothing_hangs_and_holds_are_lost(self) -> None:
        locks = [self.client.lock("orders", f"{number}") for number in range(20)]
        holds = [lock.__enter__() for lock in locks]
        self.sidecar.freeze()
        began = time.monotonic()
        with self.assertRaisesRegex(tenure.Unavailable, "frozen"):
            take(self.client, "a", wait=0.01)
        self.assertTrue(holds[0].wait_for_stop(PATIENCE))
        self.assertFalse(any(hold.valid for hold in holds))
        eventually(lambda: time.monotonic() * 1000 > max(hold._call.until for hold in holds))

        failure = ValueError()
        with self.assertRaises(tenure.Lost) as caught:
            locks.pop().__exit__(ValueError, failure, None)
        self.assertIs(caught.exception.__cause__, failure)
        # Returning normally lets the interrupt through.
        locks.pop().__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
        for lock in locks:
            with self.assertRaises(tenure.Lost):
                lock.__exit__(None, None, None)
        self.assertLess(time.monotonic() - began, 4)

    def test_releases_that_overflow_the_socket_arrive_with_no_further_call(self) -> None:
        with ExitStack() as blocks:
            for number in range(1000):
                blocks.enter_context(self.client.lock("orders", f"{number}"))
            self.sidecar.freeze()
        self.sidecar.thaw()
        self.assertGreater(take(self.rival, "0", wait=PATIENCE), 0)
