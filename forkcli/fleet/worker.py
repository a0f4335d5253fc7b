"""A worker: it serves the items that DBOS hands it, says every second that it lives, and watches the others."""

import asyncio
import contextlib
import math
import os
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

from forkcli import config
from forkcli.fleet.attempt import Attempt
from forkcli.fleet.benches import Benches
from forkcli.fleet.database import Database, DatabaseError
from forkcli.fleet.engine import Engine
from forkcli.fleet.job import CANCELLED, ITEM, SILENCE, storable
from forkcli.fleet.limits import FleetCache
from forkcli.fleet.outbox import LOST, Claim
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import ForkagentError
from forkcli.protocol.records import Status
from forkcli.providers import local
from forkcli.providers.routes import import_sdk
from forkcli.runtime import Runtime

CONNECTIONS = 4
BEAT_SECONDS = 1.0
_LEAVING = "Its worker was stopped."
_LEAVING_SECONDS = 5.0


class Worker:
    def __init__(self, database: Database, runtime: Runtime, slots: int, log: Callable[[str], None]) -> None:
        self.name = f"{clean(socket.gethostname())}-{os.getpid()}-{os.urandom(2).hex()}"
        self._database, self._runtime, self._slots, self._log = database, runtime, slots, log
        self._pulse = Database(database.address)  # a connection of its own, so that no beat waits behind a large write
        self._engine = Engine(database, self.name, slots)
        self._benches = Benches(database, runtime)
        self._holding: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._attempts: set[Attempt] = set()
        self._last_beat = time.monotonic()
        self._judge_after = 0.0
        self._leaving = False
        database.patience, database.warn = math.inf, log
        runtime.routes.new_cache = lambda: FleetCache(database, self.name)
        runtime.machine.environment.pop("PGPASSWORD", None)
        if not runtime.options.yes:
            runtime.approvals.no_commands = "Denied: this worker runs no commands, as it was started without --yes."

    async def serve(self) -> None:
        """Until cancelled. It then finishes the items that it holds; cancelled again, it hands them back."""
        await self._warm_up()
        async with contextlib.aclosing(self._pulse):
            await self._beat()
            async with self._engine.serving(self._take):
                chores = [asyncio.create_task(self._repeat(chore)) for chore in (self._beat, self._reap)]
                self._log(f"Worker {self.name} serves {self._database.address}, {self._slots} items at once.")
                try:
                    with contextlib.suppress(asyncio.CancelledError):
                        await asyncio.wait(chores, return_when=asyncio.FIRST_COMPLETED)
                        await next(chore for chore in chores if chore.done())  # only a bug ends one
                    await self._finish_what_it_holds()
                finally:
                    for chore in chores:
                        chore.cancel()
                    await self._leave()

    async def _warm_up(self) -> None:
        """Set up the client before the first beat: it holds the loop for a while, and no item should wait for it."""
        await import_sdk()
        if not local.is_local(model := self._runtime.settings.model or config.DEFAULT_MODEL):
            with contextlib.suppress(ForkagentError):  # jobs may never name that model
                await self._runtime.routes.open(model)

    async def _finish_what_it_holds(self) -> None:
        self._engine.slots = 0
        if self._holding:
            self._log(f"Finishing {len(self._holding)} items. Signal again to hand them to other workers now.")
        with contextlib.suppress(asyncio.CancelledError):
            while self._holding:
                await asyncio.wait(self._holding.values())

    async def _leave(self) -> None:
        self._engine.slots, self._leaving = 0, True
        for attempt in self._attempts:
            attempt.stop(_LEAVING)
        with contextlib.suppress(TimeoutError, DatabaseError):  # then its silence says the same
            async with asyncio.timeout(_LEAVING_SECONDS):
                if self._holding:
                    await asyncio.wait(self._holding.values())
                await self._database.rows("UPDATE forkagent.workers SET seen = 'epoch' WHERE id = %s", self.name)
        await self._benches.clear(idle=0)

    async def _take(self, job: str, number: int, free: Callable[[], None]) -> None:
        """An item's workflow. A worker that was taken for dead may be handed an item that it is still running."""
        key = job, number
        while earlier := self._holding.get(key):
            await asyncio.wait([earlier])
        task = self._holding[key] = asyncio.create_task(self._hold(job, number, free))
        task.add_done_callback(lambda _: self._holding.pop(key))
        await task
        if self._leaving:
            await asyncio.Future()  # a workflow that returned would be finished, and go to no other worker

    async def _hold(self, job: str, number: int, free: Callable[[], None]) -> None:
        """Until the item has ended or is another worker's."""
        while not self._leaving and (
            claimed := await self._database.rows("SELECT * FROM forkagent.claim(%s, %s, %s)", job, number, self.name)
        ):
            attempt = Attempt(self._database, self._runtime, Claim(job, number, claimed[0].attempt))
            self._attempts.add(attempt)
            try:
                status, answer = await self._outcome(attempt, claimed[0])
            finally:
                self._attempts.remove(attempt)
            if status.status == "interrupted" and attempt.stopped != CANCELLED:
                self._log(f"{job} item {number}: {attempt.stopped or LOST}")
                continue
            free()  # the next item is fetched while this one's end is recorded
            await self._database.rows(
                "SELECT forkagent.finish(%s, %s, %s, %s, %s, %s)",
                *(job, number, attempt.claim.attempt, status.status, storable(status.reason), storable(answer)),
            )
            self._log(f"{job} item {number}: {status.status}" + f": {status.reason}" * bool(status.reason))
            return

    async def _outcome(self, attempt: Attempt, claimed: Any) -> tuple[Status, str]:
        name = str(attempt.claim.number)
        try:
            if claimed.cancelled:
                attempt.stop(CANCELLED)
                return Status(agent=name, status="interrupted", reason=CANCELLED), ""
            async with self._benches.use(attempt.claim.job, claimed.session) as bench:
                item = ITEM.decode(claimed.item)
                return await attempt.run(bench, item, claimed.records, taken_over=claimed.taken_over)
        except Exception as error:  # whatever it was, the item must end and the worker go on
            if str(error) == LOST:
                return Status(agent=name, status="interrupted", reason=LOST), ""
            said = error if isinstance(error, ForkagentError | OSError) else f"This is a bug in forkagent: {error!r}"
            return Status(agent=name, status="failed", reason=clean(f"On the worker {self.name}: {said}")), ""

    async def _repeat(self, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            with contextlib.suppress(DatabaseError):  # the next round tries again
                await chore()
            await asyncio.sleep(BEAT_SECONDS)

    async def _beat(self) -> None:
        attempts = list(self._attempts)  # those claimed after the question are not in its answer
        rows = await self._pulse.rows("SELECT * FROM forkagent.beat(%s, %s)", self.name, self._slots)
        if self._out_of_touch():  # the others may have been too, so they get time to come back
            self._judge_after = time.monotonic() + SILENCE.total_seconds()
        self._last_beat = time.monotonic()
        cancelled = {Claim(row.job, row.number, row.attempt): row.cancelled for row in rows}
        for attempt in attempts:
            if cancelled.get(attempt.claim, True):
                attempt.stop(CANCELLED if attempt.claim in cancelled else LOST)

    def _out_of_touch(self) -> bool:
        return time.monotonic() - self._last_beat > SILENCE.total_seconds() / 2

    async def _reap(self) -> None:
        await self._benches.clear()
        if self._out_of_touch() or time.monotonic() < self._judge_after:
            return
        if dead := [row[0] for row in await self._pulse.rows("SELECT * FROM forkagent.reap(%s)", SILENCE)]:
            await self._engine.recover(dead)
            self._log(f"Queued again the items of {', '.join(dead)}, which has gone silent.")
