"""`forkagent fork`: start branches from a message of a session."""

import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from forkcli.cli.common import launch
from forkcli.cli.common.flags import ModelFlags
from forkcli.cli.common.sessions import load
from forkcli.cli.work.chat import converse
from forkcli.frontends.client import Client
from forkcli.frontends.headless.attend import attend, report
from forkcli.frontends.headless.output import handle, say, say_how_to_resume
from forkcli.protocol import operations as ops
from forkcli.protocol.records import WorkspaceKind
from forkcli.protocol.session import Session
from forkcli.runtime import Chat, Runtime
from forkcli.store import branch, index


@dataclass(frozen=True)
class Point:
    path: Path
    agent: str
    at: int


def can_ask(*, as_json: bool) -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty() and not as_json


async def fork_by_hand(
    flags: ModelFlags,
    point: Point,
    prompts: list[str],
    models: list[str],
    workspace: WorkspaceKind | None,
    check: str | None,
    *,
    detach: bool,
    as_json: bool,
) -> int:
    source = load(str(point.path))[1].session
    _name_the_source(source, point)
    branches = [(prompt, model) for prompt in prompts for model in models or [""]]
    kind = workspace or ("isolated" if len(branches) > 1 else "shared")
    batch = index.new_id()

    async def branch_off(runtime: Runtime, model: str = "") -> Chat:
        chat = await runtime.branch(
            source, point.at, point.agent, workspace=kind, check=check, batch=batch, resumed=not prompts, model=model
        )
        await chat.send(ops.Preapprove((check,) if check else ()))
        return chat

    if not prompts:
        return await converse(flags, None, branch_off, new=False)
    options = launch.options_from(flags, can_ask=can_ask(as_json=as_json) and not detach)
    async with launch.served(options) as (runtime, server):
        for model in models:  # so that one which cannot run leaves no branch behind
            await runtime.fetch(model)
            runtime.routes.settings(model, options.effort, None)
        work = {Client(await branch_off(runtime, model)): ops.Prompt(prompt) for prompt, model in branches}
        leave = launch.detacher(server, as_json=as_json) if detach else None
        outcomes = await attend(work, as_json=as_json, banner=len(models) < 2, detach=leave)
    titles = [f"{model}: {prompt}" if model else prompt for prompt, model in branches]
    status = report(outcomes, as_json=as_json, titles=titles)
    if len(work) > 1:
        say("\nSet them side by side with: forkagent compare")
    for client in work:
        if client.path and client.session.main.unmerged:
            say(f"Its changes are in its own copy. See and take them with: forkagent diff|merge {handle(client.path)}")
        say_how_to_resume(client.path)
    return status


def _name_the_source(source: Session, point: Point) -> None:
    agent = source.agent(point.agent)
    kept, header = branch.messages_up_to(source, agent, point.at), source.header
    whose = f"agent {agent.id} of " if agent.parent else ""
    about = (
        f" ({textwrap.shorten(header.name or header.title, 40, placeholder='…')})"
        if header.name or header.title
        else ""
    )
    say(f"Forking {whose}{handle(point.path)}{about} after message {len(kept)} of {len(source.path(agent))}.")
    if kept and kept[-1].kind == "prompt":
        say(f"Message {len(kept)} is a prompt, and stays. To replace it, use --at {len(kept) - 1}.")
