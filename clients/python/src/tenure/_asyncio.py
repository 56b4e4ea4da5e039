"""The API for asyncio."""

import os
from typing import Self

from . import _requests
from ._base import BaseHold, BaseLock
from ._errors import Lost
from ._link import Call, Link
from ._requests import LEAD, Keys


class AsyncHold(BaseHold):
    """A hold on keys, or a term as leader. It lasts until its `async with` block ends."""

    __slots__ = ()

    async def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Waits until the work must stop or the block has ended, and returns True; or False after `timeout` seconds."""
        await self._call.connection.run_async(self._watch(timeout))
        return self._call.must_stop


class AsyncLock(BaseLock):
    """What `AsyncClient.lock` returns. It serves one `async with` block, and holds nothing until then."""

    __slots__ = ()

    async def __aenter__(self) -> AsyncHold:
        call = self._claim()
        try:
            steps = call.start(self._link, self._request)
            await call.connection.run_async(steps)
            return AsyncHold(call)
        except BaseException:
            call.release()
            raise

    async def __aexit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        call = self._call
        try:
            if self._needs_verdict(raised):
                await call.connection.run_async(call.connection.protocol.judge(call))
        except Lost as lost:
            raise lost from raised
        finally:
            call.release()


class AsyncClient:
    """`Client` for asyncio. It is tied to no event loop, so it can be made at import time."""

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self._link = Link(socket)

    def lock(self, name: str, keys: Keys = LEAD, *, wait: float | None = None, shared: bool = False) -> AsyncLock:
        """As `Client.lock`, for `async with`.

        A task that is cancelled while it waits leaves the line, and gives back a grant that is on its way.
        """
        return AsyncLock(self._link, _requests.lock(name, keys, shared, wait))

    async def leader(self, name: str) -> str | None:
        """The pod that leads a lock in mode `Agent`, if any. The answer lags, so only a hold allows work."""
        call = Call()
        try:
            steps = call.start(self._link, _requests.leader(name))
            await call.connection.run_async(steps)
            return call.leader
        finally:
            call.release()

    def close(self) -> None:
        """Fails waiting and later requests as `Unavailable`. Holds go on, and the socket closes after the last."""
        self._link.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
