"""`forkagent run`: one prompt, to its end."""

import contextlib
import fcntl
import os
import stat
import sys
import termios
from dataclasses import replace
from pathlib import Path

from forkcli.cli.common import launch
from forkcli.cli.common.flags import ModelFlags
from forkcli.frontends.client import Client
from forkcli.frontends.headless.attend import attend, report
from forkcli.frontends.headless.output import say
from forkcli.frontends.headless.rows import Rows
from forkcli.protocol.operations import Continue, Preapprove, Prompt


async def run_prompt(
    flags: ModelFlags,
    first: Prompt | Continue,
    path: Path | None,
    extra: str | None,
    *,
    reads_stdin: bool,
    detach: bool,
    as_json: bool,
) -> int:
    async with launch.served(replace(launch.options_from(flags), extra_instructions=extra)) as (runtime, server):
        client = Client(await (runtime.resume(path) if path else runtime.new()))
        going_on = isinstance(first, Continue)
        if going_on and not client.session.unfinished:
            say("Nothing in this session was cut off. Give a prompt to go on with it.")
        if isinstance(first, Prompt) and first.check:
            await client.send(Preapprove((first.check,)))
        settled = going_on or reads_stdin or _warn_of_unread_stdin()
        mapping = going_on and client.session.open_map is not None
        with Rows.resumed(client, as_json=as_json) if mapping else contextlib.nullcontext():
            leave = launch.detacher(server, as_json=as_json) if detach else None
            outcomes = await attend({client: first}, as_json=as_json, detach=leave)
    if not settled:  # a slow writer may have caught up
        _warn_of_unread_stdin()
    return report(outcomes, as_json=as_json, answers=not mapping)


def _warn_of_unread_stdin() -> bool:
    """Nothing is taken from it: it may be the list that a loop around this command reads."""
    try:
        mode = os.fstat(descriptor := sys.stdin.fileno()).st_mode
        holds_data = stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode)
        holds_data = holds_data and any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
    except OSError:
        return False
    if holds_data:
        say('stdin holds data, which is not read. To send it too, add a dash: forkagent run "…" -')
    return holds_data
