"""An event loop that keeps reading the keyboard while thousands of sockets have something to say."""

import asyncio
import os
import select
import selectors
from collections import deque
from typing import Any

EACH_TURN = 16
_SELECT_LIMIT = 1024  # `select` takes no higher number, and on macOS `poll` takes no terminal


class KeysFirstSelector(selectors.DefaultSelector):
    """Hands the loop a few ready files in each turn, and a terminal in every turn in which it is ready."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: deque[tuple[selectors.SelectorKey, int]] = deque()
        self._terminals: dict[int, selectors.SelectorKey] = {}

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        key = super().register(fileobj, events, data)
        if events == selectors.EVENT_READ and key.fd < _SELECT_LIMIT and os.isatty(key.fd):
            self._terminals[key.fd] = key
        return key

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        key = super().unregister(fileobj)
        self._terminals.pop(key.fd, None)
        return key

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not self._waiting:
            if len(ready := super().select(timeout)) <= EACH_TURN:
                return ready
            self._waiting.extend(each for each in ready if each[0].fd not in self._terminals)
        current = self.get_map()
        typed = select.select(list(self._terminals), [], [], 0)[0] if self._terminals else []
        taken = [self._waiting.popleft() for _ in range(min(EACH_TURN, len(self._waiting)))]
        # A file that was closed while it waited may have passed its number on to one that is not ready.
        return [(current[fd], selectors.EVENT_READ) for fd in typed] + [
            (key, events) for key, events in taken if current.get(key.fd) is key
        ]


def new_loop() -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop(KeysFirstSelector())
