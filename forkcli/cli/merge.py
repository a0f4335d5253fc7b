"""`forkagent merge`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, confirm

from forkcli.cli.common import flags
from forkcli.frontends.headless.output import say
from forkcli.protocol.errors import ForkagentError
from forkcli.protocol.plain import printable

if TYPE_CHECKING:
    from forkcli.protocol.agent import Agent
from forkcli.cli.common.sessions import isolated_agent


def merge(
    session: flags.Session = None,
    agent: flags.AgentId = "main",
    markers: Annotated[bool, Option("--markers", help="On a conflict, write markers as git would.")] = False,
    any_branch: Annotated[
        bool, Option("--any-branch", help="Merge even if you have switched git branch since the fork.")
    ] = False,
) -> None:
    """Bring the file changes of a branch or child that ran isolated into this folder."""
    import asyncio

    asyncio.run(_merge(isolated_agent(session, agent), markers=markers, any_branch=any_branch))


async def _merge(agent: "Agent", *, markers: bool, any_branch: bool) -> None:
    from forkcli.protocol import wording
    from forkcli.workspace import merging
    from forkcli.workspace.project import Project
    from forkcli.workspace.snapshots import snapshot_store
    from forkcli.workspace.user_folder import UserFolder

    store = snapshot_store()
    with contextlib.closing(Project(Path.cwd(), store)) as project:
        folder = UserFolder(project, store)
        folder.notify = say
        warning = "" if any_branch else wording.branch_switch(agent.git_branch, project.git_branch())
        if warning and not (sys.stdin.isatty() and confirm(f"{printable(warning)} Merge all the same?", err=True)):
            raise ForkagentError(f"Nothing was merged. {warning} Switch back, or pass --any-branch.")
        async with folder.lock:
            ours, [result] = await merging.land(folder, store, [merging.Patch(*agent.last_change)], markers=markers)
    if result.conflicts and (result.obstructed or not markers):
        hint = "Move it away first." if result.obstructed else "--markers writes the conflicts."
        raise ForkagentError(f"Nothing was merged: {result.explanation} {hint}")
    changed = store.changed(ours, result.tree)
    say(f"Merged: {', '.join(changed)}" if changed else "This folder already has its changes.")
    if result.conflicts:
        say(f"Resolve the conflicts in: {', '.join(result.conflicts)}")
        raise Exit(1)
