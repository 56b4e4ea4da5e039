"""Drives `tenure.AsyncClient`, with a task for each command."""

import asyncio

import loops
import tenure
from commands import Command, emit, lock_arguments, reporting_errors, serve

client = tenure.AsyncClient()
holds: dict[str, tenure.AsyncHold] = {}
leaving: dict[str, asyncio.Event] = {}
waiting: dict[str, asyncio.Task[object] | None] = {}


async def watch(command: Command, hold: tenure.AsyncHold) -> None:
    await hold.wait_for_stop()
    emit(command, "stopping")


async def lock(command: Command) -> None:
    name = command["name"]
    leave = leaving[name] = asyncio.Event()
    waiting[name] = asyncio.current_task()
    try:
        async with client.lock(**lock_arguments(command)) as hold:
            del waiting[name]
            holds[name] = hold
            emit(command, "held", token=hold.token, slot=hold.slot)
            watcher = asyncio.create_task(watch(command, hold))
            await leave.wait()
            watcher.cancel()
        emit(command, "left")
    except asyncio.CancelledError:
        emit(command, "cancelled")


async def perform(command: Command) -> None:
    with reporting_errors(command):
        match command["do"]:
            case "lock":
                await lock(command)
            case "cancel":
                if task := waiting.get(command["name"]):
                    task.cancel()
            case "leave":
                leaving[command["name"]].set()
            case "check":
                emit(command, "checked", valid=holds[command["name"]].valid)
            case "leader":
                emit(command, "leader", leader=await client.leader(command["lock"]))
            case "count" | "pairs":
                await loops.run_async(command, client.lock)
            case unknown:
                raise ValueError(f"no such command: {unknown}")


async def main() -> None:
    loop = asyncio.get_running_loop()
    async with asyncio.TaskGroup() as tasks:
        await asyncio.to_thread(serve, lambda command: loop.call_soon_threadsafe(tasks.create_task, perform(command)))


if __name__ == "__main__":
    asyncio.run(main())
