import os
import signal
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack

import tenure
from support import PATIENCE, SidecarTest, eventually, in_thread, take


class Fork(SidecarTest):
    def in_child(self, work: Callable[[], object]) -> None:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # It warns of other threads.
            child = os.fork()
        if child == 0:
            try:
                signal.alarm(PATIENCE)
                work()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_inherited_holds_are_void_and_the_child_connects_by_itself(self) -> None:
        with ExitStack() as block:
            hold = block.enter_context(self.client.lock("orders", "a"))

            def child() -> None:
                self.assertFalse(hold.valid)
                self.assertTrue(hold.wait_for_stop())
                with self.client.lock("orders", "b") as own:
                    with self.assertRaisesRegex(tenure.Lost, "forked"):
                        block.close()
                    self.assertTrue(own.valid)
                with self.assertRaises(tenure.Busy):
                    take(self.client, "a", wait=0)
                self.client.close()

            self.in_child(child)
            self.assertTrue(hold.valid)
            self.assertFalse(self.is_free("a"))

    def test_the_child_works_although_other_threads_were_reading_and_had_the_mutex(self) -> None:
        forked, has_mutex = threading.Event(), threading.Event()
        with self.client.lock("orders", "a", shared=True) as hold:
            reader = in_thread(lambda: take(self.client, "a"))
            self.await_writer("a")

            def keep_mutex() -> None:
                with hold._call.connection._mutex:
                    has_mutex.set()
                    forked.wait()

            in_thread(keep_mutex)
            has_mutex.wait()
            try:
                self.in_child(lambda: self.assertTrue(not hold.valid and take(self.client, "b")))
            finally:
                forked.set()
        self.assertGreater(reader.result(PATIENCE), hold.token)

    def test_a_child_that_outlives_its_parent_does_not_keep_its_holds(self) -> None:
        test_over, test_running = os.pipe()
        self.addCleanup(os.close, test_over)
        self.addCleanup(os.close, test_running)

        def parent() -> None:
            self.client.lock("orders", "a").__enter__()
            if os.fork() == 0:
                os.close(test_running)
                os.read(test_over, 1)

        self.in_child(parent)
        eventually(lambda: self.is_free("a"))
