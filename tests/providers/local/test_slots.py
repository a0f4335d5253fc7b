"""The scheduler, against a model of the server's cache that counts what it evaluates."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from forkcli.protocol.blocks import Json
from forkcli.providers.local.llama import LlamaError
from forkcli.providers.local.slots import SAVED_POOLS, Slots

SLOTS = 4
POOL = 2560
REPLY = 30


class Cache:
    """Every token is a number of its own, so one that is evaluated twice shows."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.held: list[list[int]] = [[] for _ in range(SLOTS)]
        self.evaluated: Counter[int] = Counter()
        self.most_held = self.most_at_once = self.at_once = 0
        self.disk_full = False
        self._numbers = count()
        llama: Any = self
        self.slots = Slots(llama, folder, slots=SLOTS, pool=POOL, context=POOL)

    def new(self, length: int) -> list[int]:
        return [next(self._numbers) for _ in range(length)]

    def twice(self) -> int:
        return self.evaluated.total() - len(self.evaluated)

    async def tokenize(self, chat: Json) -> list[int]:
        return list(chat["tokens"])

    async def evaluate(self, slot: int, tokens: list[int]) -> int:
        kept = len(set(self.held[slot]) & set(tokens))
        self.evaluated.update(tokens[kept:])
        self._fill(slot, tokens)
        return len(tokens) - kept

    async def save(self, slot: int, name: str) -> None:
        if self.disk_full:
            raise LlamaError(500, "no space left")
        (self.folder / name).write_text(" ".join(map(str, self.held[slot])))

    async def restore(self, slot: int, name: str) -> None:
        self._fill(slot, [int(token) for token in (self.folder / name).read_text().split()])

    async def erase(self, slot: int) -> None:
        self._fill(slot, [])

    def _fill(self, slot: int, tokens: list[int]) -> None:
        self.held[slot] = tokens
        self.most_held = max(self.most_held, sum(map(len, self.held)))

    async def turn(self, prompt: list[int], *, last: bool = False) -> list[int]:
        async with self.slots.hold({"tokens": prompt, "max_tokens": 1000}) as ticket:
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
            history = prompt + self.new(REPLY)
            await self.evaluate(ticket.slot, history)
            await asyncio.sleep(0)
            self.at_once -= 1
            ticket.reply, ticket.awaited = REPLY, not last
        return history

    async def agent(self, prompt: list[int], *widths: int) -> None:
        """Forks `widths[0]` children, each of which forks `widths[1]`; one that forks none calls a tool."""
        history = await self.turn(prompt)
        if widths:
            handover = history + self.new(20)
            await asyncio.gather(*(self.agent(handover + self.new(15), *widths[1:]) for _ in range(widths[0])))
        await self.turn(history + self.new(25), last=True)


@pytest.fixture
async def cache(tmp_path: Path) -> AsyncIterator[Cache]:
    cache = Cache(tmp_path)
    scheduler = asyncio.create_task(cache.slots.run())
    yield cache
    scheduler.cancel()
    with pytest.raises(asyncio.CancelledError):
        await scheduler


@pytest.mark.parametrize("widths", [(3,), (4,), (10,), (2, 2), (3, 3)], ids=str)
async def test_no_token_is_evaluated_twice(cache: Cache, widths: tuple[int, ...]) -> None:
    await cache.agent(cache.new(150), *widths)
    assert cache.twice() == 0


async def test_siblings_run_together(cache: Cache) -> None:
    await cache.agent(cache.new(150), SLOTS)
    assert cache.most_at_once == SLOTS


async def test_a_late_sibling_does_not_wait_for_the_first(cache: Cache) -> None:
    prefix = cache.new(150)
    first, imagined = ({"tokens": prefix + cache.new(15), "max_tokens": 10} for _ in range(2))
    async with cache.slots.hold(first, imagined):
        await cache.turn(prefix + cache.new(15))
    assert cache.twice() == 0


async def test_long_siblings_take_turns_rather_than_overfill_the_cache(cache: Cache) -> None:
    await cache.agent(cache.new(900), 3)
    assert (cache.most_at_once, cache.twice()) == (2, 0)
    assert cache.most_held <= POOL


async def test_saved_states_are_bounded(cache: Cache, tmp_path: Path) -> None:
    for _ in range(12):
        await cache.turn(cache.new(900))
    assert POOL < sum(len(file.read_text().split()) for file in tmp_path.iterdir()) <= SAVED_POOLS * POOL


async def test_a_full_disk_fails_no_request(cache: Cache) -> None:
    cache.disk_full = True
    prefix = cache.new(150)
    histories = await asyncio.gather(*(cache.turn(prefix + cache.new(15)) for _ in range(6)))
    assert all(cache.evaluated[history[-1]] == 1 for history in histories)


async def test_cancelled_requests_give_up_their_slots_and_their_places(cache: Cache) -> None:
    holding = asyncio.Semaphore(0)

    async def hang() -> None:
        async with cache.slots.hold({"tokens": cache.new(50), "max_tokens": 10}):
            holding.release()
            await asyncio.Event().wait()

    hung = [asyncio.create_task(hang()) for _ in range(SLOTS + 2)]
    for _ in range(SLOTS):
        await holding.acquire()
    for task in hung:
        task.cancel()
    await asyncio.wait(hung)
    await cache.agent(cache.new(150), SLOTS)
    assert cache.most_at_once == SLOTS
