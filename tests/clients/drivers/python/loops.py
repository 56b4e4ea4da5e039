"""The commands `count` and `pairs`, for any kind of lock, so that the benchmarks compare like with like."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from typing import TypeAlias

from commands import Command, emit, reporting_errors

Locker: TypeAlias = Callable[[str, str | list[str]], AbstractContextManager[object]]
AsyncLocker: TypeAlias = Callable[[str, str | list[str]], AbstractAsyncContextManager[object]]


class Worker:
    """One thread's or task's share of a command."""

    def __init__(self, command: Command, number: int) -> None:
        self.command = command
        self.counts = command["do"] == "count"
        self.work_seconds = command.get("workMs", 0) / 1000
        self.turns = 0
        self.longest_wait = 0.0
        self._prefix = f"{command.get('prefix')}:{number}:"
        self._end = time.monotonic() + command["forMs"] / 1000
        self._asked_at = time.monotonic()

    def attempts(self) -> Iterator[str | list[str]]:
        """The keys to lock, until the time is up."""
        attempt = 0
        while time.monotonic() < self._end:
            yield self.command["keys"] if self.counts else f"{self._prefix}{attempt}"
            attempt += 1

    def note_wait(self) -> None:
        """A wait runs from the end of the last turn, so it includes any attempts that failed."""
        self.longest_wait = max(self.longest_wait, time.monotonic() - self._asked_at)

    @contextmanager
    def incrementing(self) -> Iterator[None]:
        """Reads the file, and afterwards writes the next number."""
        self.note_wait()
        file = os.open(self.command["file"], os.O_RDWR)
        try:
            number = int(os.pread(file, 32, 0))
            yield
            os.pwrite(file, b"%d" % (number + 1), 0)
            self.turns += 1
        finally:
            os.close(file)
        self._asked_at = time.monotonic()


def run(command: Command, lock: Locker, retry_on: tuple[type[Exception], ...] = ()) -> None:
    def work(worker: Worker) -> None:
        for keys in worker.attempts():
            try:
                with lock(command["lock"], keys):
                    if not worker.counts:
                        worker.turns += 1
                        continue
                    with worker.incrementing():
                        if worker.work_seconds:
                            time.sleep(worker.work_seconds)
            except retry_on:
                worker.note_wait()
                time.sleep(0.01)

    with reporting_errors(command):
        workers = _workers(command)
        with ThreadPoolExecutor(len(workers)) as pool:
            list(pool.map(work, workers))
        _report(command, workers)


async def run_async(command: Command, lock: AsyncLocker) -> None:
    async def work(worker: Worker) -> None:
        for keys in worker.attempts():
            async with lock(command["lock"], keys):
                if not worker.counts:
                    worker.turns += 1
                    continue
                with worker.incrementing():
                    if worker.work_seconds:
                        await asyncio.sleep(worker.work_seconds)

    with reporting_errors(command):
        workers = _workers(command)
        await asyncio.gather(*map(work, workers))
        _report(command, workers)


def _workers(command: Command) -> list[Worker]:
    return [Worker(command, number) for number in range(command["threads"])]


def _report(command: Command, workers: list[Worker]) -> None:
    figures = {"turns": sum(worker.turns for worker in workers)}
    if command["do"] == "count":
        figures["longestWaitUs"] = round(max(worker.longest_wait for worker in workers) * 1e6)
    emit(command, "done", **figures)
