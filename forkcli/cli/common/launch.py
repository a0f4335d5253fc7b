"""From flags to a running `Runtime`, and from its end to an exit status."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import sys
from collections.abc import Coroutine
from typing import Any

import typer

from forkcli.cli.common.event_loop import new_loop
from forkcli.cli.common.flags import ModelFlags
from forkcli.frontends.headless.output import say
from forkcli.protocol.errors import INTERRUPTED
from forkcli.providers import local
from forkcli.runtime import Options, Runtime

_LIMITS = ("budget", "max_depth", "max_agents", "max_turns", "concurrency")
_MOST_FILES = 10_240 if sys.platform == "darwin" else 65_536  # macOS refuses more


def options_from(flags: ModelFlags, *, can_ask: bool = False, attended: bool = False) -> Options:
    return Options(
        model=flags.model,
        effort=flags.effort,
        yes=flags.yes,
        mode="edits" if flags.mode == "accept-edits" else flags.mode,
        allow=tuple(flags.allow or ()),
        deny=tuple(flags.deny or ()),
        limits={name: getattr(flags, name) for name in _LIMITS if getattr(flags, name) is not None},
        can_ask=can_ask,
        attended=attended,
    )


def runtime_for(options: Options) -> Runtime:
    runtime = Runtime(options)
    runtime.fetch = _fetch
    return runtime


def run(work: Coroutine[Any, Any, int]) -> None:
    """A signal cancels the work, which then stops its agents and records that."""
    sys.setswitchinterval(0.001)  # keys stay quick while a thread imports the SDK
    gc.set_threshold(20_000, 1, 200)  # a collection stops the loop, so young ones are small and whole ones rare
    logging.getLogger().addHandler(logging.NullHandler())  # a library's warning would tear the live screen
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each request in flight is a socket
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files % (1 << 63), _MOST_FILES), most_files))

    async def stoppable() -> int:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # nohup stays nohup
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        return INTERRUPTED if task.cancelled() else task.result()

    with asyncio.Runner(loop_factory=new_loop) as runner:
        raise typer.Exit(runner.run(stoppable()))


async def _fetch(name: str) -> None:
    if not local.is_local(name) or (model := local.resolve(name)).fetched():
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

    if model.download_bytes:
        say(f"Fetching {name}. This happens once.")
    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(), TimeRemainingColumn()
    try:
        with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
            task = bar.add_task("", total=None)

            def show(label: str, done: int, total: int) -> None:
                bar.update(task, description=label, completed=done, total=total or None)

            await local.fetch(name, show)
    except asyncio.CancelledError:
        say("The download was interrupted. Nothing is broken: run the command again to fetch it.")
        raise
