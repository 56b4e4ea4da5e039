import asyncio
import unittest

import tenure
from support import PATIENCE, Sidecar, SidecarTest, eventually


class Asyncio(SidecarTest, unittest.IsolatedAsyncioTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.locks = tenure.AsyncClient(self.path)
        self.addCleanup(self.locks.close)

    async def take(self, key: str, wait: float | None = None, shared: bool = False) -> int:
        async with self.locks.lock("orders", key, wait=wait, shared=shared) as hold:
            return hold.token

    async def test_tasks_take_turns(self) -> None:
        inside: list[int] = []

        async def work() -> list[int]:
            async with self.locks.lock("orders", "a") as hold:
                inside.append(hold.token)
                await asyncio.sleep(0)
                return [*inside, inside.pop()]

        for seen in await asyncio.gather(*(work() for _ in range(50))):
            self.assertEqual(seen, [seen[-1]] * 2)

    async def test_a_cancelled_wait_leaves_the_line(self) -> None:
        async with self.locks.lock("orders", "a", shared=True) as hold:
            writer = asyncio.create_task(self.take("a"))
            await asyncio.to_thread(self.await_writer, "a")
            writer.cancel()
            with self.assertRaises(asyncio.CancelledError):
                await writer
            self.assertGreater(await self.take("a", wait=0, shared=True), hold.token)

    async def test_cancellation_at_each_step_after_the_grant_gives_it_back(self) -> None:
        async def stay() -> None:
            async with self.locks.lock("orders", "a"):
                await asyncio.Event().wait()

        for steps in range(5):
            task = asyncio.create_task(stay())
            await asyncio.sleep(0)
            # This blocks the loop, so the grant is still unread afterwards.
            eventually(lambda: not self.is_free("a"))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            with self.assertRaises(asyncio.CancelledError):
                await task
            self.assertGreater(await self.take("a", wait=0), 0)

    async def test_a_term_ends_when_the_sidecar_asks_for_it(self) -> None:
        self.assertIsNone(await self.locks.leader("scheduler"))
        async with self.locks.lock("scheduler") as term:
            self.assertFalse(await term.wait_for_stop(0.01))
            self.sidecar.terminate()
            self.assertTrue(await term.wait_for_stop(PATIENCE))
            self.assertFalse(term.valid)

    async def test_a_blocked_loop_loses_nothing_and_lost_never_replaces_a_cancellation(self) -> None:
        # The second sidecar stays healthy while the first one's holds run out, so one wait serves both checks.
        healthy = Sidecar(self.path + ".healthy")
        self.addCleanup(healthy.kill)
        asyncio.get_running_loop().slow_callback_duration = PATIENCE
        entered = asyncio.Event()

        async def stay() -> None:
            async with self.locks.lock("orders", "a"):
                entered.set()
                await asyncio.Event().wait()

        async with tenure.AsyncClient(healthy.path) as other, other.lock("orders", "c") as kept:
            task = asyncio.create_task(stay())
            await entered.wait()
            with self.assertRaises(tenure.Lost) as caught:
                async with self.locks.lock("orders", "b") as hold:
                    self.sidecar.kill()
                    self.assertFalse(hold.valid)
                    eventually(lambda: asyncio.get_running_loop().time() * 1000 > hold._call.until)
                    raise LookupError
            self.assertIsInstance(caught.exception.__cause__, LookupError)
            task.cancel()
            with self.assertRaises(asyncio.CancelledError):
                await task
            self.assertTrue(kept.valid)

    async def test_one_client_serves_several_loops(self) -> None:
        async with self.locks.lock("orders", "a", shared=True) as hold:
            elsewhere = asyncio.create_task(asyncio.to_thread(asyncio.run, self.take("a")))
            await asyncio.to_thread(self.await_writer, "a")
            self.assertFalse(await hold.wait_for_stop(0.01))
        self.assertGreater(await elsewhere, hold.token)
