"""Lines over a Unix socket. Only `sleep` blocks, so a frozen sidecar hangs nobody."""

import contextlib
import errno
import select
import socket
import threading
from collections.abc import Callable

from ._errors import NoSidecar, Unavailable

_CHUNK = 16_384
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_NO_ROOM = (errno.EAGAIN, errno.ENOBUFS, errno.ENOMEM)


class Wire:
    """One socket. The caller serializes all calls but `sleep`, which one thread at a time may be in."""

    def __init__(self, path: str) -> None:
        self._sockets: list[socket.socket] = []
        try:
            self._sockets.append(socket.socket(socket.AF_UNIX))
            self._sockets.extend(socket.socketpair())
            for each in self._sockets:
                each.setblocking(False)
            self._socket, self._alarm, self._alarm_button = self._sockets
            self._socket.connect(path)
        except OSError as error:
            self.close_copy()
            if error.errno == errno.EAGAIN:
                raise Unavailable(f"the sidecar at {path} accepts no connections: it may be frozen") from None
            raise NoSidecar(
                f"cannot reach Tenure's sidecar at {path}: {error.strerror or error}. Add the sidecar to the pod, "
                "set TENURE_SOCKET to its socket, or on a laptop run `tenure dev --socket PATH`"
            ) from None
        self.fd = self._socket.fileno()
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._poll.register(self._alarm, select.POLLIN)
        self._inbox: list[bytes] = []
        self._backlog = bytearray()
        self._backlog_mutex = threading.RLock()
        self._flusher: threading.Thread | None = None
        self.writable = True

    def send(self, line: bytes) -> None:
        """Sends a line, or queues it if the socket is full. Clears `writable` if the sidecar has gone."""
        if not self._backlog:
            line = line[self._send_some(line) :]
        if line:
            with self._backlog_mutex:
                self._backlog += line
                # The application may never call again, and a release must still arrive.
                if self._flusher is None:
                    flusher = threading.Thread(target=self._flush, name="tenure-flush", daemon=True)
                    flusher.start()
                    self._flusher = flusher

    def receive(self, take: Callable[[bytes], None], *, seek_end: bool) -> bool:
        """Passes on each line that has arrived, and returns False once the connection has ended.

        `seek_end` spends one more system call to notice an end that follows those lines.
        """
        inbox = self._inbox
        while True:
            size: int | None = None
            try:
                # A KeyboardInterrupt can strike between any call and the storing of its result. This is one call.
                inbox.extend(map(self._socket.recv, (_CHUNK,)))
                size = len(inbox[-1])
            except BlockingIOError:
                pass
            except OSError:
                size = 0
            if inbox:
                *lines, rest = b"".join(inbox).split(b"\n")
                for line in lines:
                    take(line)
                inbox[:] = (rest,) if rest else ()
            if size == 0:
                return False
            if size is None or (size < _CHUNK and not seek_end):
                return True

    def sleep(self, milliseconds: float) -> None:
        """Returns when there is something to receive, on `interrupt`, or after that long."""
        for fd, _ in self._poll.poll(milliseconds):
            if fd != self.fd:
                self._alarm.recv(_CHUNK)

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            self._alarm_button.send(b"!")

    def close(self) -> None:
        """Ends the connection, and with it every hold."""
        with self._backlog_mutex:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self.close_copy()

    def close_copy(self) -> None:
        """Closes this process's descriptors, without a word to the sidecar."""
        self.writable = False
        for each in self._sockets:
            each.close()

    __del__ = close_copy

    def _send_some(self, data: bytes) -> int:
        """Returns how many bytes need not be sent again."""
        try:
            return self._socket.send(data, _NO_SIGPIPE)
        except OSError as error:
            if error.errno in _NO_ROOM:
                return 0
            self.writable = False
            return len(data)

    def _flush(self) -> None:
        room = select.poll()
        room.register(self.fd, select.POLLOUT)
        while True:
            with self._backlog_mutex:
                if self._backlog:
                    del self._backlog[: self._send_some(bytes(self._backlog[:_CHUNK]))]
                if not self._backlog:
                    self._flusher = None
                    return
            room.poll(1000)
