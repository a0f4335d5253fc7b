"""`forkagent chat`: the REPL on a terminal, and a prompt a line without one."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from forkcli.cli.common import first_run, launch
from forkcli.cli.common.flags import ModelFlags
from forkcli.frontends.client import Client
from forkcli.frontends.headless.attend import attend, report
from forkcli.frontends.headless.output import say, say_how_to_resume
from forkcli.frontends.headless.rows import Rows
from forkcli.protocol import operations as ops
from forkcli.protocol.errors import INTERRUPTED, BadInputError
from forkcli.runtime import Chat, Runtime


def on_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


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
        client, status = Client(await opened(runtime)), 0

        async def open_another(path: Path | None) -> Client:
            return Client(await (runtime.resume(path) if path else runtime.new()))

        if on_terminal():
            from forkcli.frontends.terminal.repl import repl

            with Rows.resumed(client, as_json=True):  # so that no row is printed
                await (window := repl(client, open_another)).run(prompt)
            client = window.client
        else:
            status = await _line_by_line(client, prompt)
    say_how_to_resume(client.path)
    return status


async def _line_by_line(client: Client, first: str | None) -> int:
    say(client.info.banner)
    worst = 0
    async for line in _prompts(first):
        if line in ("/exit", "/quit"):
            break
        outcomes = await attend({client: ops.Prompt(line)}, as_json=False, banner=False)
        worst = max(worst, report(outcomes, as_json=False))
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
