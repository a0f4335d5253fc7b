"""Spread a crowd over turns of the event loop. Keys are read between turns, so one turn must never hold them all."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterator

EACH_TURN = 8


class Turnstile:
    """Lets a few tasks through in each turn, in order. With no crowd, nobody waits."""

    def __init__(self) -> None:
        self._queue: deque[asyncio.Future[None]] = deque()
        self._passed = 0  # in this turn
        self._holders = 0

    async def enter(self) -> None:
        if self._queue or self._holders or self._passed >= EACH_TURN:
            self._queue.append(turn := asyncio.get_running_loop().create_future())
            await turn
        else:
            self._count_one()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Nobody passes meanwhile."""
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            self._admit()

    def _count_one(self) -> None:
        if not self._passed:
            asyncio.get_running_loop().call_soon(self._next_turn)
        self._passed += 1

    def _next_turn(self) -> None:
        self._passed = 0
        self._admit()

    def _admit(self) -> None:
        while self._queue and not self._holders and self._passed < EACH_TURN:
            if not (turn := self._queue.popleft()).done():
                turn.set_result(None)
                self._count_one()
