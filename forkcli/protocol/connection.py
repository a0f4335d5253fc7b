"""How a front end reaches a session: operations go in, and numbered events come out."""

import asyncio
from typing import NamedTuple, Protocol, TypeVar

from forkcli.protocol.operations import Operation
from forkcli.protocol.records import Event

R = TypeVar("R")


class Numbered(NamedTuple):
    number: int
    event: Event


class Connection(Protocol):
    def send(self, operation: Operation[R]) -> "asyncio.Future[R]":
        """The future gets its result or its `ForkagentError`, after its events. Cancelling it stops the operation."""

    def subscribe(self, after: int = 0) -> "Subscription":
        """Every event with a higher number. From 0, that is the whole session."""

    async def close(self) -> None: ...


class Subscription(Protocol):
    """A reader that falls far behind misses passing events, such as deltas. It misses no record, note or question."""

    def take(self) -> list[Numbered]:
        """The events that have come since the last call."""

    async def wait(self) -> bool:
        """Until there is something to take. False once the session has closed and nothing is left."""

    def close(self) -> None: ...
