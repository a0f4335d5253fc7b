"""`forkagent fork`: branches made by hand."""

import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from forkcli.cli import headless, interactive, launch
from forkcli.cli.flags import ModelFlags
from forkcli.cli.output import handle, say, say_how_to_resume
from forkcli.cli.sessions import load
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


async def fork(
    flags: ModelFlags,
    point: Point,
    prompts: list[str],
    workspace: WorkspaceKind | None,
    check: str | None,
    *,
    as_json: bool,
) -> int:
    source = load(str(point.path))[1].session
    _name_the_source(source, point)
    kind = workspace or ("isolated" if len(prompts) > 1 else "shared")
    batch = index.new_id()

    async def one(runtime: Runtime) -> Chat:
        chat = await runtime.branch(source, point.at, point.agent, workspace=kind, check=check, batch=batch)
        chat.preapprove([check] if check else [])
        return chat

    async def to_work_in(runtime: Runtime) -> Chat:
        (chat := await one(runtime)).kernel.journal.amend(resumed=True)
        return chat

    if not prompts:
        return await interactive.converse(flags, None, to_work_in, new=False)
    async with launch.runtime_for(launch.options_from(flags, can_ask=can_ask(as_json=as_json))) as runtime:
        chats = [await one(runtime) for _ in prompts]

        def start() -> None:
            for chat, prompt in zip(chats, prompts, strict=True):
                chat.say(prompt)

        outcomes = await headless.attend(runtime, chats, start, as_json=as_json)
    status = headless.report(outcomes, as_json=as_json, titles=prompts)
    if len(chats) > 1:
        say("\nSet them side by side with: forkagent compare")
    for chat in chats:
        if chat.path and chat.session.main.unmerged:
            say(f"Its changes are in its own copy. See and take them with: forkagent diff|merge {handle(chat.path)}")
        say_how_to_resume(chat.path)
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
