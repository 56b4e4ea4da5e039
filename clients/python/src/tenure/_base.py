"""What the blocking and the asyncio API have in common."""

from ._link import Call, Link
from ._protocol import Steps
from ._requests import Request, milliseconds


class BaseHold:
    __slots__ = ("_call",)

    def __init__(self, call: Call) -> None:
        self._call = call

    @property
    def token(self) -> int:
        """The fencing token, which is above that of every earlier hold that this one excludes.

        Send it with each write, and have the store refuse a lower one than it has seen.
        """
        return self._call.token

    @property
    def slot(self) -> int:
        """Which of an Agent lock's slots this term has, from 0. It is 0 for keys."""
        return self._call.slot

    @property
    def valid(self) -> bool:
        """Whether the work may go on. Once false, it stays false: wind down and leave the block.

        It turns false on a handover, when the hold is lost, and shortly before the hold could run out. If renewals are
        overdue it asks the sidecar first. A frozen sidecar then blocks the caller, even under asyncio, for up to an
        eighth of the lease, once for all holds.
        """
        self._call.connection.run(self._watch(0))
        return not self._call.must_stop

    def __repr__(self) -> str:
        return f"<tenure.{type(self).__name__} token={self.token} slot={self.slot}>"

    def _watch(self, timeout: float | None) -> Steps:
        patience = milliseconds("timeout", timeout)
        self._call.connection.catch_up()
        return self._call.connection.protocol.watch(self._call, patience)


class BaseLock:
    __slots__ = ("_call", "_link", "_request", "_used")

    def __init__(self, link: Link, request: Request) -> None:
        self._link = link
        self._request = request
        self._call = Call()
        self._used = False

    def _claim(self) -> Call:
        # If two blocks shared this object, the first to end would release the other's hold.
        if self._used:
            raise RuntimeError("this lock has been entered before: call client.lock() for each block")
        self._used = True
        return self._call

    def _needs_verdict(self, raised: BaseException | None) -> bool:
        """Whether the hold may have been lost. `Lost` must not replace a cancellation, an interrupt or an exit."""
        return (raised is None or isinstance(raised, Exception)) and not self._call.connection.intact(self._call)
