"""How many requests one server gets at once. A refusal for load slows every agent, once."""

import asyncio
from collections import deque


class Throttle:
    def __init__(self, most: int) -> None:
        self._most = self._allowed = most
        self.in_flight = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._pause: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.in_flight -= 1
        asyncio.get_running_loop().call_soon(self._admit)  # by then, a request that was refused has called `slow_down`

    def succeeded(self) -> None:
        self._allowed = min(self._allowed + 1, self._most)

    def slow_down(self, seconds: float) -> float:
        """Send nothing for a while, then half as much. Refusals during the pause join it. Returns the time left."""
        loop = asyncio.get_running_loop()
        if self._pause is None:
            self._allowed = max(self._allowed // 2, 1)
            self._pause = loop.call_later(seconds, self._resume)
        return max(self._pause.when() - loop.time(), 0)

    def _resume(self) -> None:
        self._pause = None
        self._admit()

    def _admit(self) -> None:
        while self._queue and self.in_flight < self._allowed and self._pause is None:
            if not (turn := self._queue.popleft()).done():
                self.in_flight += 1
                turn.set_result(None)
