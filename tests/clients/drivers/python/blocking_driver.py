"""Drives `tenure.Client`, with a thread for each command.

Python interrupts only the main thread, so that one takes the cancellable requests, and `cancel` is a SIGINT.
"""

import signal
import threading
from contextlib import ExitStack
from queue import SimpleQueue

import loops
import tenure
from commands import Command, emit, lock_arguments, reporting_errors, serve, spawn

client = tenure.Client()
holds: dict[str, tenure.Hold] = {}
leaving: dict[str, threading.Event] = {}
cancellable: SimpleQueue[Command] = SimpleQueue()
cancellable_taken = threading.Event()
interruptible = False


def enter(command: Command) -> None:
    global interruptible
    with reporting_errors(command), ExitStack() as block:
        try:
            if command.get("cancellable"):
                interruptible = True
                cancellable_taken.set()
            hold = block.enter_context(client.lock(**lock_arguments(command)))
        finally:
            if command.get("cancellable"):
                interruptible = False
        spawn(stay, command, hold, block.pop_all())


def stay(command: Command, hold: tenure.Hold, block: ExitStack) -> None:
    leave = leaving[command["name"]]

    def watch() -> None:
        if hold.wait_for_stop() and not leave.is_set():
            emit(command, "stopping")

    with reporting_errors(command):
        with block:
            holds[command["name"]] = hold
            emit(command, "held", token=hold.token, slot=hold.slot)
            spawn(watch)
            leave.wait()
        emit(command, "left")


def ask(command: Command) -> None:
    with reporting_errors(command):
        if command["do"] == "check":
            emit(command, "checked", valid=holds[command["name"]].valid)
        else:
            emit(command, "leader", leader=client.leader(command["lock"]))


def dispatch(command: Command) -> None:
    with reporting_errors(command):
        match command["do"]:
            case "lock":
                leaving[command["name"]] = threading.Event()
                if command.get("cancellable"):
                    cancellable_taken.clear()
                    cancellable.put(command)
                else:
                    spawn(enter, command)
            case "cancel":
                cancellable_taken.wait()
                signal.pthread_kill(main_thread, signal.SIGINT)
            case "leave":
                leaving[command["name"]].set()
            case "check" | "leader":
                spawn(ask, command)
            case "count" | "pairs":
                spawn(loops.run, command, client.lock)
            case unknown:
                raise ValueError(f"no such command: {unknown}")


def interrupt(*signal_and_frame: object) -> None:
    if interruptible:
        raise KeyboardInterrupt


if __name__ == "__main__":
    main_thread = threading.get_ident()
    signal.signal(signal.SIGINT, interrupt)
    spawn(serve, dispatch)
    while True:
        request = cancellable.get()
        try:
            enter(request)
        except KeyboardInterrupt:
            emit(request, "cancelled")
