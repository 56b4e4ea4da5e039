"""Checks the application's arguments, and encodes them as the fields of a request."""

import enum
import math
from collections.abc import Iterable
from json.encoder import encode_basestring as quote
from typing import TypeAlias

from ._errors import InvalidKey, NoSuchLock

_LONGEST_NAME = 253
# The sidecar closes the connection at a line of 65,536 bytes. This leaves room for `id` and `now`.
_LONGEST_FIELDS = 65_536 - 64
_LONGEST_WAIT_MS = 2**53
# How long the sidecar gives the controller to answer a single question.
_ASK_MS = 8000
# A sidecar whose answer is this late is frozen.
_GRACE_MS = 1000


class NoKeys(enum.Enum):
    """The default for `keys`. It is not `None`, so that a key that is missing at run time never asks to lead."""

    LEAD = enum.auto()


LEAD = NoKeys.LEAD
Keys: TypeAlias = str | Iterable[str] | NoKeys
Request: TypeAlias = tuple[bytes, float]
"""A request's encoded fields, and the milliseconds after which the client gives up on an answer."""


def lock(name: str, keys: Keys, shared: bool, wait: float | None) -> Request:
    if keys is not LEAD:
        fields = f'"op":"lock","lock":{_quote_name(name)},"keys":[{_quote_keys(keys)}]'
        if shared:
            fields += ',"shared":true'
    elif shared:
        raise InvalidKey("shared=True needs a key: a term cannot be shared")
    else:
        fields = f'"op":"lead","lock":{_quote_name(name)}'

    patience = math.inf
    if wait is not None and (wait_ms := milliseconds("wait", wait)) < _LONGEST_WAIT_MS:
        fields += f',"waitMs":{math.ceil(wait_ms)}'
        patience = (wait_ms or _ASK_MS) + _GRACE_MS

    try:
        encoded = fields.encode()
    except UnicodeEncodeError:
        pass  # That error carries the key, so it must not become the context of ours.
    else:
        if len(encoded) > _LONGEST_FIELDS:
            raise InvalidKey("the keys are too long: each may have 512 bytes, and all together 4,096")
        return encoded, patience
    raise InvalidKey("a key is not valid Unicode: it has a lone surrogate")


def leader(name: str) -> Request:
    return f'"op":"leader","lock":{_quote_name(name)}'.encode(), _ASK_MS + _GRACE_MS


def milliseconds(argument: str, seconds: float | None) -> float:
    if seconds is None:
        return math.inf
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)):
        raise TypeError(f"{argument} must be a number of seconds or None, not {type(seconds).__name__}")
    if not seconds >= 0:
        raise ValueError(f"{argument} must be 0 or more seconds, or None for no limit, not {seconds}")
    return seconds * 1000


def _quote_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a lock's name must be a str, not {type(name).__name__}")
    if len(name) > _LONGEST_NAME or not name.isascii():
        raise NoSuchLock(f"a lock's name has at most {_LONGEST_NAME} characters, all of them ASCII")
    return quote(name)


def _quote_keys(keys: object) -> str:
    if isinstance(keys, str):
        return quote(keys)
    if isinstance(keys, (bytes, bytearray)) or not isinstance(keys, Iterable):
        raise InvalidKey(f"keys must be a str or an iterable of str, not {type(keys).__name__}")
    quoted = []
    for key in keys:
        if not isinstance(key, str):
            raise InvalidKey(f"a key must be a str, not {type(key).__name__}")
        quoted.append(quote(key))
    if not quoted:
        raise InvalidKey("the list of keys is empty: give at least one")
    return ",".join(quoted)
