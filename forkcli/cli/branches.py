"""The commands for branches that ran isolated: diff, merge and compare."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, confirm

from forkcli.cli import flags
from forkcli.cli.output import handle, print_json, say
from forkcli.cli.sessions import load
from forkcli.protocol.errors import BadInputError, ForkagentError
from forkcli.protocol.plain import printable

if TYPE_CHECKING:
    from forkcli.protocol.agent import Agent


def diff(session: flags.Session = None, agent: flags.AgentId = "main") -> None:
    """Show the file changes of a branch or child that ran isolated."""
    from forkcli.workspace.snapshots import snapshot_store

    base, tree = _isolated(session, agent).last_change
    patch = snapshot_store().diff(base, tree, binary=not sys.stdout.isatty())
    if not patch:
        say("It changed no file.")
    elif sys.stdout.isatty():
        from rich.console import Console
        from rich.syntax import Syntax

        Console().print(Syntax(printable(patch), "diff", theme="ansi_dark", word_wrap=True))
    else:
        sys.stdout.buffer.write(os.fsencode(patch))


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

    asyncio.run(_merge(_isolated(session, agent), markers=markers, any_branch=any_branch))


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


def compare(
    sessions: Annotated[
        list[str] | None,
        Argument(metavar="[SESSION]...", help="By default, this folder's latest set of sibling forks."),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Set branches side by side: prompt, answer, files changed, check and cost."""
    from forkcli.store import index

    names = sessions or [str(path) for path in index.latest_siblings(Path.cwd())]
    columns = [_column(name) for name in names]
    if as_json:
        return print_json(columns)
    from forkcli.frontends.terminal.views.comparison import print_comparison

    return print_comparison(columns)


def _column(name: str) -> dict[str, object]:
    from forkcli.protocol.blocks import clean
    from forkcli.workspace.snapshots import snapshot_store

    path, saved = load(name)
    session, store = saved.session, snapshot_store()
    main, inherited = session.main, session.header.source.at if session.header.source else 0
    own = session.path(main)[inherited:]
    base = main.base or next((session.snapshots[each.id] for each in own if each.id in session.snapshots), "")
    files = store.changed(base, main.tree) if store.has(base) and store.has(main.tree) else sorted(main.changed)
    return {
        "id": handle(path),
        "session": str(path),
        "prompt": next((each.text for each in own if each.kind == "prompt"), ""),
        "status": main.status,
        "answer": session.answer(main),
        "files": list(map(clean, files)),
        "check": main.last.check and main.last.check.status,
        "cost_usd": main.tree_bill.cost_usd and round(main.tree_bill.cost_usd, 8),
    }


def _isolated(session: str | None, name: str) -> "Agent":
    from forkcli.workspace.snapshots import snapshot_store

    agent: Agent = load(session)[1].session.agent(name)
    if not agent.start.tree:
        raise BadInputError(
            f"Agent {name} of that session did not run isolated, so its changes are already in its folder."
        )
    snapshot_store().require(*agent.last_change)
    return agent
