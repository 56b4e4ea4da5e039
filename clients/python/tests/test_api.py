import gc
import math
import os
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import tenure
from support import PATIENCE, SidecarTest, eventually, in_thread, open_files, take


class Locking(SidecarTest):
    def test_a_try_right_after_a_release_finds_the_key_free(self) -> None:
        tokens = [take(self.client, "a", wait=0) for _ in range(200)]
        self.assertEqual(tokens, sorted(set(tokens)))

    def test_keys_come_from_any_iterable_and_are_not_mangled(self) -> None:
        keys = ['"quoted"\\', "two\nlines\0", "100%d", "注文🔒"]
        with self.client.lock("orders", iter(keys)):
            self.assertEqual([self.is_free(key) for key in [*keys, "two"]], [False, False, False, False, True])

    def test_the_sidecars_errors_have_types(self) -> None:
        with self.assertRaises(tenure.NoSuchLock), self.client.lock("absent", "a", wait=0):
            pass
        with self.assertRaises(tenure.Refused), self.client.lock("orders", wait=0):
            pass
        with self.rival.lock("orders", "a"), self.assertRaises(tenure.Busy):
            take(self.client, "a", wait=0.01)

    def test_a_term_lasts_until_the_sidecar_asks_for_it(self) -> None:
        self.assertIsNone(self.client.leader("scheduler"))
        with self.client.lock("scheduler") as term:
            eventually(lambda: self.rival.leader("scheduler"))
            self.assertEqual((term.valid, term.slot, term.wait_for_stop(0.01)), (True, 0, False))
            self.sidecar.terminate()
            eventually(lambda: not term.valid)

    def test_leaving_the_block_ends_a_wait_in_another_thread(self) -> None:
        with self.client.lock("orders", "a") as hold:
            watcher = in_thread(hold.wait_for_stop)
            eventually(lambda: hold._call.waiters)
        self.assertTrue(watcher.result(0.4))
        self.assertFalse(hold.valid)

    def test_a_lock_object_serves_one_block(self) -> None:
        lock = self.client.lock("orders", "a")
        with lock:
            with self.assertRaisesRegex(RuntimeError, "entered before"), lock:
                pass
            self.assertFalse(self.is_free("a"))


class BadInput(SidecarTest):
    def test_bad_keys_are_refused_without_being_named_or_costing_a_hold(self) -> None:
        secret = "".join(["private", "-key"])
        cases: dict[str, Any] = {
            "empty list": [],
            "empty iterator": iter(()),
            "None": None,
            "empty key": "",
            "number": 123,
            "bytes": secret.encode(),
            "number in a list": [secret, 1],
            "lone surrogate": secret + "\ud800",
            "two halves of a pair": ["\ud83d", "\udd12" + secret],
            "long key": secret * 100,
            "many keys": [f"{secret}{n}" for n in range(129)],
            "longer than a line": secret * 10_000,
            "longer than a line once escaped": secret + "\0" * 11_000,
        }
        with self.client.lock("orders", "a") as hold:
            for case, keys in cases.items():
                with self.subTest(case):
                    with self.assertRaises(tenure.InvalidKey) as caught:
                        take(self.client, keys)
                    self.assertNotIn(secret, "".join(traceback.format_exception(caught.exception)))
                    self.assertIsNone(caught.exception.__context__)
            self.assertTrue(hold.valid)

    def test_bad_arguments_name_their_cause(self) -> None:
        cases: list[tuple[dict[str, Any], type[Exception], str]] = [
            ({"wait": -1}, ValueError, "wait"),
            ({"wait": math.nan}, ValueError, "wait"),
            ({"wait": "2"}, TypeError, "wait"),
            ({"wait": True}, TypeError, "wait"),
            ({"shared": True}, tenure.InvalidKey, "needs a key"),
            ({"name": None}, TypeError, "name"),
            ({"name": "\ud800"}, tenure.NoSuchLock, "name"),
            ({"name": "a" * 70_000}, tenure.NoSuchLock, "name"),
        ]
        for number, (arguments, error, cause) in enumerate(cases):
            with self.subTest(number), self.assertRaisesRegex(error, cause):
                self.client.lock(**{"name": "scheduler", **arguments})

    def test_huge_waits_are_accepted(self) -> None:
        for wait in (math.inf, 1e300, 1e12, 10**30):
            self.assertGreater(take(self.client, "a", wait=wait), 0)


class Connecting(SidecarTest):
    def test_a_missing_sidecar_is_named_with_its_cures_at_the_first_request(self) -> None:
        with mock.patch.dict(os.environ, TENURE_SOCKET=self.path + ".absent"):
            client = tenure.Client()
        with self.assertRaises(tenure.NoSidecar) as caught:
            take(client, "a")
        for part in (self.path + ".absent", "Add the sidecar", "TENURE_SOCKET", "tenure dev"):
            self.assertIn(part, str(caught.exception))

    def test_the_first_request_after_a_restart_succeeds(self) -> None:
        take(self.client, "a")
        self.sidecar.kill()
        # `tenure dev` waits for a lease if it finds traces of an earlier run.
        for trace in Path(self.path).parent.iterdir():
            trace.unlink()
        self.sidecar.start()
        with self.client.lock("orders", "a") as hold:
            self.assertTrue(hold.valid)

    def test_a_dead_sidecar_stops_the_work_and_fails_waiters(self) -> None:
        with self.client.lock("orders", "a", shared=True) as hold:
            waiter = in_thread(lambda: take(self.client, "a"))
            self.await_writer("a")
            self.sidecar.kill()
            self.assertIsInstance(waiter.exception(PATIENCE), tenure.Unavailable)
            self.assertFalse(hold.valid)


class Closing(SidecarTest):
    def test_close_fails_requests_and_keeps_the_socket_until_the_last_hold_ends(self) -> None:
        take(self.rival, "a")
        files = open_files()
        with self.client.lock("orders", "a", shared=True) as hold:
            waiter = in_thread(lambda: take(self.client, "a"))
            self.await_writer("a")
            self.client.close()
            self.assertIsInstance(waiter.exception(PATIENCE), tenure.Unavailable)
            with self.assertRaisesRegex(tenure.Unavailable, "closed"):
                take(self.client, "b")
            self.assertTrue(hold.valid)
            self.assertFalse(self.is_free("a"))
        self.assertEqual(open_files(), files)
        eventually(lambda: self.is_free("a"))

    def test_garbage_collection_closes_an_idle_socket(self) -> None:
        gc.collect()
        files = open_files()
        take(tenure.Client(self.path), "a")
        gc.collect()
        self.assertEqual(open_files(), files)

    def test_garbage_collection_keeps_a_hold_that_nothing_refers_to(self) -> None:
        ExitStack().enter_context(tenure.Client(self.path).lock("orders", "a"))
        gc.collect()
        with self.assertRaises(tenure.Busy):
            take(self.rival, "a", wait=0.05)
