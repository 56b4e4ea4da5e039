"""Runs the protocol's operations on a socket, for any number of threads and tasks.

No thread reads in the background. One waiting thread, the reader, sleeps on the socket, and the others, the followers,
sleep until they are woken. A lone thread thus reads its own answers. Tasks have their event loop watch the socket.
"""

import asyncio
import os
import threading
import time
from collections import Counter
from functools import partial
from queue import Empty, SimpleQueue

from ._protocol import Protocol, Steps, Ticket
from ._wire import Wire

CLOSED = "the client is closed"
_LONGEST_SLEEP_MS = 3_600_000
_HANDLER_POLL_SECONDS = 0.001

# Keeps the garbage collector from closing a socket under running work.
_in_use: set["Connection"] = set()


def _now() -> float:
    return time.monotonic() * 1000


def _time_left(deadline: float) -> float:
    left = deadline - _now()
    return _LONGEST_SLEEP_MS if left > _LONGEST_SLEEP_MS else max(left, 0)


class Connection:
    def __init__(self, path: str) -> None:
        self._wire = Wire(path)
        self.protocol = Protocol(self._wire.send, _now)
        self._pid = os.getpid()
        # Re-entrant, since a signal handler or a finalizer can call in while this thread has it.
        self._mutex = threading.RLock()
        self._reader: Steps | None = None
        self._followers: dict[Steps, SimpleQueue[None]] = {}
        self._running_threads: set[int] = set()
        self._waiting_tasks: Counter[asyncio.AbstractEventLoop] = Counter()
        self._received_at = 0.0
        self._closing = False
        self._closed = False

    def submit(self, ticket: Ticket, fields: bytes) -> bool:
        """Sends a request, or returns False if this connection can take none."""
        self._notice_fork()
        with self._mutex:
            if self._closing or self.protocol.why_ended:
                return False
            _in_use.add(self)
            self.protocol.request(ticket, fields)
            if self._wire.writable:
                return True
            self.protocol.release(ticket)
            self._receive(seek_end=True)
            self.protocol.end("the sidecar closed the connection")
            self._tidy()
            return False

    def release(self, ticket: Ticket) -> None:
        self._notice_fork()
        with self._mutex:
            self.protocol.release(ticket)
            self._tidy()

    def catch_up(self) -> None:
        """Takes in whatever has arrived."""
        self._notice_fork()
        with self._mutex:
            self._receive(seek_end=True)

    def intact(self, hold: Ticket) -> bool:
        """Whether the hold has surely lasted until now. A very short one is spared the system call."""
        if _now() - self._received_at > 1:
            self.catch_up()
        return self.protocol.intact(hold)

    def run(self, steps: Steps) -> None:
        """Runs an operation to its end, and blocks the thread meanwhile."""
        thread = threading.get_ident()
        if thread in self._running_threads:
            self._run_in_a_handler(steps)
            return
        try:
            self._running_threads.add(thread)
            self._read_or_follow(steps)
        finally:
            self._running_threads.discard(thread)

    def _run_in_a_handler(self, steps: Steps) -> None:
        """A signal handler has interrupted an operation that may be the reader, so this one polls for itself."""
        while True:
            with self._mutex:
                self._receive(seek_end=False)
                if next(steps, None) is None:
                    return
            time.sleep(_HANDLER_POLL_SECONDS)

    def _read_or_follow(self, steps: Steps) -> None:
        ticket: Ticket | None = None
        try:
            while True:
                with self._mutex:
                    if ticket is not None:
                        ticket.waiters.pop(steps, None)
                        self._receive(seek_end=False)
                    if (wait := next(steps, None)) is None:
                        self._step_down(steps)
                        return
                    ticket, deadline = wait
                    if self._reader is None or self._reader is steps:
                        self._reader = steps
                        self._followers.pop(steps, None)
                        ticket.waiters[steps] = self._wire.interrupt
                    else:
                        bell = self._followers[steps] = SimpleQueue()
                        ticket.waiters[steps] = partial(bell.put, None)
                if self._reader is steps:
                    self._wire.sleep(_time_left(deadline))
                else:
                    try:  # noqa: SIM105 (contextlib.suppress is slower)
                        bell.get(timeout=_time_left(deadline) / 1000)
                    except Empty:
                        pass
        except BaseException:
            # Not `finally`: an interrupt in that clause would leave a reader that no longer reads.
            with self._mutex:
                if ticket is not None:
                    ticket.waiters.pop(steps, None)
                self._step_down(steps)
            raise

    async def run_async(self, steps: Steps) -> None:
        """Runs an operation to its end, and suspends the task meanwhile."""
        loop = asyncio.get_running_loop()
        ticket: Ticket | None = None
        deadline = 0.0
        try:
            while True:
                with self._mutex:
                    if ticket is not None:
                        ticket.waiters.pop(steps, None)
                        if _now() >= deadline:
                            self._receive(seek_end=False)
                    if (wait := next(steps, None)) is None:
                        return
                    if ticket is None:
                        self._count_task(loop, +1)
                    ticket, deadline = wait
                    woken = loop.create_future()
                    ticket.waiters[steps] = partial(_wake_task, woken, threading.get_ident())
                timer = loop.call_later(_time_left(deadline) / 1000, _resolve, woken)
                try:
                    await woken
                finally:
                    timer.cancel()
        finally:
            if ticket is not None and self._pid == os.getpid():
                with self._mutex:
                    ticket.waiters.pop(steps, None)
                    self._count_task(loop, -1)
                    self._tidy()

    def close(self) -> None:
        """Fails the requests that wait, and closes the socket once the last hold is released."""
        self._notice_fork()
        with self._mutex:
            self._closing = True
            self.protocol.withdraw_requests(CLOSED)
            self._tidy()

    def disown(self) -> None:
        """Leaves the connection to the parent. Call it in the child of a fork."""
        # The thread that had the old mutex does not exist here.
        self._mutex = threading.RLock()
        self._reader = None
        self._followers = {}
        self._closed = True
        self._wire.close_copy()
        self.protocol.void("the process has forked, and the hold stays with the parent")
        self._pid = os.getpid()
        _in_use.discard(self)

    def _notice_fork(self) -> None:
        # Servers that fork from C, such as uWSGI, may not run Python's hooks.
        if self._pid != os.getpid():
            self.disown()

    def _receive(self, *, seek_end: bool) -> None:
        if self.protocol.why_ended:
            return
        self._received_at = _now()
        if not self._wire.receive(self.protocol.receive, seek_end=seek_end):
            self.protocol.end("the sidecar closed the connection")

    def _step_down(self, steps: Steps) -> None:
        if self._reader is steps:
            self._reader = None
        if self._followers:
            self._followers.pop(steps, None)
            if self._followers and self._reader is None:
                next(iter(self._followers.values())).put(None)
        if not self.protocol.tickets:
            self._tidy()

    def _on_readable(self) -> None:
        with self._mutex:
            self._receive(seek_end=False)

    def _count_task(self, loop: asyncio.AbstractEventLoop, change: int) -> None:
        if loop not in self._waiting_tasks:
            loop.add_reader(self._wire.fd, self._on_readable)
        self._waiting_tasks[loop] += change
        if not self._waiting_tasks[loop]:
            del self._waiting_tasks[loop]
            loop.remove_reader(self._wire.fd)

    def _tidy(self) -> None:
        if self.protocol.tickets:
            return
        _in_use.discard(self)
        finished = self._closing or self.protocol.why_ended
        if finished and not self._closed and self._reader is None and not self._waiting_tasks:
            self._closed = True
            self.protocol.end(CLOSED)
            self._wire.close()


def _resolve(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


def _wake_task(woken: asyncio.Future[None], its_thread: int) -> None:
    loop = woken.get_loop()
    if loop.is_closed():
        return
    if threading.get_ident() == its_thread:
        _resolve(woken)
    else:
        loop.call_soon_threadsafe(_resolve, woken)
