"""`forkagent chat`: the REPL on a terminal, and a prompt a line without one."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path

from forkcli.cli import first_run, headless, launch
from forkcli.cli.flags import ModelFlags
from forkcli.cli.output import say, say_how_to_resume
from forkcli.cli.rows import Rows
from forkcli.protocol.errors import INTERRUPTED, BadInputError
from forkcli.runtime import Chat, Runtime


def on_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


async def chat(flags: ModelFlags, prompt: str | None, path: Path | None) -> int:
    return await converse(flags, prompt, lambda runtime: runtime.resume(path) if path else runtime.new(), new=not path)


async def converse(
    flags: ModelFlags, prompt: str | None, opened: Callable[[Runtime], Awaitable[Chat]], *, new: bool
) -> int:
    if prompt is not None and not prompt.strip():
        raise BadInputError("The prompt is empty. Say what you want done, or leave it out.")
    options = launch.options_from(flags, can_ask=on_terminal(), attended=on_terminal())
    if on_terminal():
        first_run.ask_about_trust(options)
        if new:
            first_run.ask_for_model(options)
    async with launch.runtime_for(options) as runtime:
        current, status = await opened(runtime), 0
        if on_terminal():
            from forkcli.frontends.terminal.repl import repl

            with Rows.resumed(current, as_json=True):  # so that no row is printed
                current = await repl(runtime, current, prompt)
        else:
            status = await _line_by_line(runtime, current, prompt)
    say_how_to_resume(current.path)
    return status


async def _line_by_line(runtime: Runtime, chat: Chat, first: str | None) -> int:
    say(chat.banner)
    worst = 0
    async for line in _prompts(first):
        if line in ("/exit", "/quit"):
            break
        outcomes = await headless.attend(runtime, [chat], partial(chat.say, line), as_json=False, banner=False)
        worst = max(worst, headless.report(outcomes, as_json=False))
        if worst == INTERRUPTED:
            break
    return worst


async def _prompts(first: str | None) -> AsyncIterator[str]:
    """stdin is read by a daemon thread, which cannot keep the program from ending."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str | None]()

    def read() -> None:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False) as stdin:
            for line in stdin:
                loop.call_soon_threadsafe(lines.put_nowait, line.strip())
        loop.call_soon_threadsafe(lines.put_nowait, None)

    if first:
        yield first
    threading.Thread(target=read, daemon=True).start()
    while (line := await lines.get()) is not None:
        if line:
            yield line
