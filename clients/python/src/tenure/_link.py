"""A client's way to the sidecar: one connection at a time, opened on demand, and never shared with a forked child."""

import os
import threading
import weakref

from ._connection import CLOSED, Connection
from ._errors import Unavailable
from ._protocol import Steps, Ticket
from ._requests import Request

DEFAULT_SOCKET = "/var/run/tenure/sidecar.sock"

_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
# A fork waits for this, so that the child knows of every socket that it inherits.
_connecting = threading.RLock()


def _after_fork_in_child() -> None:
    _connecting.release()
    for connection in tuple(_connections):
        connection.disown()


os.register_at_fork(
    before=_connecting.acquire, after_in_parent=_connecting.release, after_in_child=_after_fork_in_child
)


class Link:
    def __init__(self, socket: str | os.PathLike[str] | None) -> None:
        self._path = os.fspath(socket or os.environ.get("TENURE_SOCKET") or DEFAULT_SOCKET)
        self._closed = False
        self.connection: Connection | None = None

    def replace(self, spent: Connection | None) -> Connection:
        """Connects anew, unless another thread just has."""
        with _connecting:
            if self._closed:
                raise Unavailable(CLOSED)
            if self.connection is None or self.connection is spent:
                self.connection = Connection(self._path)
                _connections.add(self.connection)
            return self.connection

    def close(self) -> None:
        with _connecting:
            self._closed = True
        if self.connection is not None:
            self.connection.close()


class Call(Ticket):
    """One request, and the connection that it went out on. Whoever starts it must release it."""

    connection: Connection
    _started = False

    def start(self, link: Link, request: Request) -> Steps:
        """Sends the request, and returns the steps that wait for its answer."""
        fields, patience = request
        self.connection = link.connection or link.replace(None)
        self._started = True
        if not self.connection.submit(self, fields):
            self.connection = link.replace(self.connection)
            self.must_stop = False
            if not self.connection.submit(self, fields):
                raise Unavailable(self.connection.protocol.why_ended or CLOSED)
        return self.connection.protocol.answer(self, patience)

    def release(self) -> None:
        if self._started:
            self.connection.release(self)
