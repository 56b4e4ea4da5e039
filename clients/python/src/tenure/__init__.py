"""Locks and leader election on Kubernetes, through Tenure's sidecar.

    client = tenure.Client()

    with client.lock("orders", "order:123", wait=2) as hold:
        charge(order, fence=hold.token)

    with client.lock("scheduler") as term:
        while term.valid:
            ...

`AsyncClient` is the same for asyncio.
"""

from ._asyncio import AsyncClient, AsyncHold, AsyncLock
from ._blocking import Client, Hold, Lock
from ._errors import Busy, Error, InvalidKey, Limit, Lost, NoSidecar, NoSuchLock, Refused, Unavailable

__all__ = [
    "AsyncClient",
    "AsyncHold",
    "AsyncLock",
    "Busy",
    "Client",
    "Error",
    "Hold",
    "InvalidKey",
    "Limit",
    "Lock",
    "Lost",
    "NoSidecar",
    "NoSuchLock",
    "Refused",
    "Unavailable",
]
