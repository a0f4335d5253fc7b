"""Number a session's events, and hand them to subscribers, each at its own pace."""

import asyncio
import bisect
import heapq
from collections import deque
from collections.abc import Iterable

from forkcli.protocol.connection import Numbered
from forkcli.protocol.events import PASSING
from forkcli.protocol.records import Event

MOST_PASSING = 10_000  # for each subscriber


class EventLog:
    """Lasting events are kept once, here. Passing ones wait in each subscriber's own bounded queue."""

    def __init__(self, earlier: Iterable[Event]) -> None:
        self.lasting = [Numbered(*pair) for pair in enumerate(earlier, 1)]
        self.latest = len(self.lasting)
        self.subscribers: set[Subscriber] = set()
        self.closed = False

    def publish(self, event: Event) -> None:
        self.latest += 1
        numbered, passing = Numbered(self.latest, event), isinstance(event, PASSING)
        if not passing:
            self.lasting.append(numbered)
        for subscriber in self.subscribers:
            if passing:
                subscriber.passing.append(numbered)
            subscriber.news.set()

    def close(self) -> None:
        self.closed = True
        for subscriber in self.subscribers:
            subscriber.news.set()


class Subscriber:
    def __init__(self, log: EventLog, after: int) -> None:
        self._log = log
        self._next = bisect.bisect_right(log.lasting, after, key=lambda each: each.number)
        self.passing: deque[Numbered] = deque(maxlen=MOST_PASSING)
        self.news = asyncio.Event()
        log.subscribers.add(self)

    def take(self) -> list[Numbered]:
        lasting, self._next = self._log.lasting[self._next :], len(self._log.lasting)
        events = list(heapq.merge(lasting, self.passing)) if self.passing else lasting
        self.passing.clear()
        return events

    async def wait(self) -> bool:
        while not self.passing and self._next == len(self._log.lasting):
            if self._log.closed:
                return False
            self.news.clear()
            await self.news.wait()
        return True

    def close(self) -> None:
        self._log.subscribers.discard(self)
