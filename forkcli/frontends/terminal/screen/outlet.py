"""Write to stdout or stderr from the event loop, whatever the reader at the other end does."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from typing import Self, TextIO

_BATCH_SECONDS = 0.02


class Outlet:
    """A thread does the writing, so a reader that stalls holds up no agent. Leaving the block waits for the reader."""

    def __init__(self, stream: TextIO, on_closed: Callable[[], None] = lambda: None) -> None:
        self._stream, self._on_closed = stream, on_closed
        self._loop = asyncio.get_running_loop()
        self._waiting: list[bytes] = []
        self._idle = asyncio.Event()
        self._idle.set()
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._idle.wait()

    def write(self, data: bytes) -> None:
        if self._closed:
            return
        self._waiting.append(data)
        if self._idle.is_set():
            self._idle.clear()
            self._loop.call_soon(self._send_waiting)

    def _send_waiting(self) -> None:
        data, self._waiting = b"".join(self._waiting), []
        threading.Thread(target=self._write_all, args=[data], daemon=True).start()

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        with contextlib.suppress(OSError):
            while rest:  # not through the stream's buffer, whose lock Python needs at exit
                rest = rest[os.write(self._stream.fileno(), rest) :]
        with contextlib.suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self._written, not rest)

    def _written(self, whole: bool) -> None:
        if not whole:
            self._closed, self._waiting = True, []
            self._on_closed()
        if self._waiting:
            self._loop.call_later(_BATCH_SECONDS, self._send_waiting)
        else:
            self._idle.set()
