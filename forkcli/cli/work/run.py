"""`forkagent run`: one prompt, to its end."""

import contextlib
from pathlib import Path

from forkcli.cli.common import launch
from forkcli.cli.common.flags import ModelFlags
from forkcli.frontends.client import Client
from forkcli.frontends.headless.attend import attend, report
from forkcli.frontends.headless.output import say
from forkcli.frontends.headless.rows import Rows
from forkcli.protocol.operations import Continue, Prompt


async def run_prompt(flags: ModelFlags, prompt: str | None, path: Path | None, *, typed: bool, as_json: bool) -> int:
    async with launch.runtime_for(launch.options_from(flags)) as runtime:
        client = Client(await (runtime.resume(path) if path else runtime.new()))
        if prompt is None and not client.session.unfinished:
            say("Nothing in this session was cut off. Give a prompt to go on with it.")
        mapping = prompt is None and client.session.open_map is not None
        with Rows.resumed(client, as_json=as_json) if mapping else contextlib.nullcontext():
            first = Continue() if prompt is None else Prompt(prompt, attach=typed)
            outcomes = await attend({client: first}, as_json=as_json)
    return report(outcomes, as_json=as_json, answers=not mapping)
