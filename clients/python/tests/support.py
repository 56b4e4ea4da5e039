"""A real `tenure dev` for each test."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import unittest
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import tenure

PATIENCE = 10
T = TypeVar("T")


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"still false after {PATIENCE} s: {condition}")
        time.sleep(0.002)


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one cannot keep a failed run from ending."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result


def take(client: tenure.Client, keys: str | list[str], wait: float | None = None, shared: bool = False) -> int:
    with client.lock("orders", keys, wait=wait, shared=shared) as hold:
        return hold.token


def open_files() -> int:
    return len(os.listdir("/dev/fd"))


class Sidecar:
    def __init__(self, path: str) -> None:
        self.path = path
        self.start()

    def start(self) -> None:
        binary = shutil.which(os.environ.get("TENURE", ""))
        if binary is None:
            raise AssertionError("set TENURE to the tenure binary")
        locks = ["--lock", "orders=Keys", "--lock", "scheduler=Agent"]
        self._process = subprocess.Popen(
            [binary, "dev", "--socket", self.path, "--lease", "2s", *locks],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        eventually(self._listens)

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        with self._process:
            self._process.kill()

    def _listens(self) -> bool:
        if self._process.poll() is not None:
            raise AssertionError(f"tenure dev has exited: {self._process.communicate()[1].decode()}")
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.path) == 0


class SidecarTest(unittest.TestCase):
    """`client` is under test, and `rival` looks on from another connection."""

    def setUp(self) -> None:
        self.path = os.path.join(self.enterContext(tempfile.TemporaryDirectory()), "socket")
        self.sidecar = Sidecar(self.path)
        self.addCleanup(self.sidecar.kill)
        self.client = self.enterContext(tenure.Client(self.path))
        self.rival = self.enterContext(tenure.Client(self.path))

    def is_free(self, key: str, shared: bool = False) -> bool:
        try:
            take(self.rival, key, wait=0, shared=shared)
        except tenure.Busy:
            return False
        return True

    def await_writer(self, key: str) -> None:
        """Returns once a request waits for a key that has only shared holds, since it then keeps readers out."""
        eventually(lambda: not self.is_free(key, shared=True))
