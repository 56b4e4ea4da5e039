"""The benchmarks' peer: `count` and `pairs` with redis-py's `Lock`, on the server that REDIS_URL names."""

import os
import sys

import redis
import redis.exceptions
import redis.lock
import redis.utils

import loops
from commands import Command, reporting_errors, serve, spawn

# After a failover, a proxy may lead to a replica for a moment, which refuses writes.
RETRY_ON = (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError, redis.exceptions.LockError)


def lock(name: str, keys: str | list[str]) -> redis.lock.Lock:
    if not isinstance(keys, str):
        if len(keys) != 1:
            raise ValueError("redis-py's Lock takes exactly one key")
        keys = keys[0]
    return redis.lock.Lock(server, f"{name}:{keys}", timeout=10)


def dispatch(command: Command) -> None:
    with reporting_errors(command):
        if command["do"] not in ("count", "pairs"):
            raise ValueError(f"this driver has only count and pairs, not {command['do']}")
        spawn(loops.run, command, lock, RETRY_ON)


if __name__ == "__main__":
    if not redis.utils.HIREDIS_AVAILABLE:
        sys.exit("hiredis is not installed, and the comparison would be unfair without it")
    if not os.environ.get("REDIS_URL"):
        sys.exit("set REDIS_URL to the server, such as redis://127.0.0.1:6379")
    server = redis.Redis.from_url(os.environ["REDIS_URL"])
    serve(dispatch)
