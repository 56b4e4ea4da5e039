"""The errors. Keys can be private, so no message names one."""


class Error(Exception):
    """The base of Tenure's errors."""

    __module__ = "tenure"


class Busy(Error):
    """The wait is over, and another has the lock or is ahead in line."""

    __module__ = "tenure"


class Unavailable(Error):
    """Nothing can be granted: the controller or the sidecar does not answer or is stopping, or the client is closed."""

    __module__ = "tenure"


class NoSuchLock(Error):
    """The pod's namespace has no such lock, or the name cannot be a lock's."""

    __module__ = "tenure"


class Refused(Error):
    """The pod is no candidate, the lock is in another mode, or the sidecar's credentials are bad."""

    __module__ = "tenure"


class InvalidKey(Error):
    """A key is empty, too long or not text, or there are none or too many."""

    __module__ = "tenure"


class Limit(Error):
    """The request would pass a limit, which the message names. No hold is lost."""

    __module__ = "tenure"


class NoSidecar(Error):
    """The sidecar's socket cannot be reached."""

    __module__ = "tenure"


class Lost(Error):
    """The hold ended before its block did, so another may have had the lock meanwhile."""

    __module__ = "tenure"


_BY_KIND = {error.__name__: error for error in (Busy, NoSuchLock, Refused, InvalidKey, Limit)}


def from_kind(kind: str, message: str) -> Error:
    """The error for an `error` event."""
    if kind == "BadRequest":
        return Error(f"the sidecar does not understand this client: {message}")
    return _BY_KIND.get(kind, Unavailable)(message)
