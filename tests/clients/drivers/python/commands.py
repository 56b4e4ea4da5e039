"""A driver's standard input and output. ../README.md specifies them."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeAlias

Command: TypeAlias = dict[str, Any]

_printing = threading.Lock()


def emit(command: Command, event: str, **fields: object) -> None:
    with _printing:
        print(json.dumps({"event": event, "name": command["name"], **fields}), flush=True)


def serve(dispatch: Callable[[Command], object]) -> NoReturn:
    """Dispatches each command, and ends the process when the input ends."""
    print('{"event":"ready"}', flush=True)
    for line in sys.stdin.buffer:
        dispatch(json.loads(line))
    os._exit(0)


def spawn(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


@contextmanager
def reporting_errors(command: Command) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        emit(command, "error", kind=type(error).__name__, message=str(error))


def lock_arguments(command: Command) -> dict[str, Any]:
    arguments = {"name": command["lock"], "shared": command.get("shared", False)}
    if "keys" in command:
        arguments["keys"] = command["keys"]
    if command.get("waitMs") is not None:
        arguments["wait"] = command["waitMs"] / 1000
    return arguments
