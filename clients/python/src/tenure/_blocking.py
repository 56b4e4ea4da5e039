"""The API for threads."""

import os
from typing import Self

from . import _requests
from ._base import BaseHold, BaseLock
from ._errors import Lost
from ._link import Call, Link
from ._requests import LEAD, Keys


class Hold(BaseHold):
    """A hold on keys, or a term as leader. It lasts until its `with` block ends, and any thread may use it."""

    __slots__ = ()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Waits until the work must stop or the block has ended, and returns True; or False after `timeout` seconds.

        Use it in place of a sleep:

            while not term.wait_for_stop(5):
                run_due_jobs()
        """
        self._call.connection.run(self._watch(timeout))
        return self._call.must_stop


class Lock(BaseLock):
    """What `Client.lock` returns. It serves one `with` block, and holds nothing until then."""

    __slots__ = ()

    def __enter__(self) -> Hold:
        call = self._claim()
        try:
            steps = call.start(self._link, self._request)
            call.connection.run(steps)
            return Hold(call)
        except BaseException:
            call.release()
            raise

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        call = self._call
        try:
            if self._needs_verdict(raised):
                call.connection.run(call.connection.protocol.judge(call))
            call.release()
        except BaseException as error:
            # This also finishes a release that was interrupted.
            call.release()
            if isinstance(error, Lost):
                raise error from raised
            raise


class Client:
    """A client of the pod's sidecar. Keep one for the process: it is safe with threads and across `fork`.

    It connects at its first request, and again after the sidecar has restarted. `socket` is the path to connect to, by
    default `$TENURE_SOCKET` or else /var/run/tenure/sidecar.sock.
    """

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self._link = Link(socket)

    def lock(self, name: str, keys: Keys = LEAD, *, wait: float | None = None, shared: bool = False) -> Lock:
        """Holds keys, or leads, for the length of a `with` block. Holds are not re-entrant.

        Args:
            name: A `DistributedLock` in the pod's namespace.
            keys: A key, or a list of keys to take all or none, under a lock in mode `Keys`. Leave it out to lead a
                lock in mode `Agent`. `None` and an empty list are errors.
            wait: How many seconds to wait in line. `None` waits for ever, and 0 tries once.
            shared: Lets other shared holds have the same keys.

        Raises:
            Busy: The wait is over, and another has the lock.
            Unavailable, NoSidecar, NoSuchLock, Refused, InvalidKey, Limit: The block was not entered.
            Lost: On leaving the block, if another may have had the lock meanwhile. An `Exception` from the block
                becomes its cause. Anything else, such as `KeyboardInterrupt`, passes through instead.
        """
        return Lock(self._link, _requests.lock(name, keys, shared, wait))

    def leader(self, name: str) -> str | None:
        """The pod that leads a lock in mode `Agent`, if any. The answer lags, so only a hold allows work."""
        call = Call()
        try:
            steps = call.start(self._link, _requests.leader(name))
            call.connection.run(steps)
            return call.leader
        finally:
            call.release()

    def close(self) -> None:
        """Fails waiting and later requests as `Unavailable`. Holds go on, and the socket closes after the last."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
