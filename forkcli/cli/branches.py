"""The commands for branches that ran isolated: diff, merge and compare."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from forkcli.cli import flags
from forkcli.cli.output import handle, print_json, say
from forkcli.cli.sessions import load
from forkcli.protocol.errors import BadInputError, ForkagentError

if TYPE_CHECKING:
    from forkcli.protocol.agent import Agent


def diff(session: flags.Session = None, agent: flags.AgentId = "main") -> None:
    """Show the file changes of a branch or child that ran isolated."""
    from forkcli.workspace.snapshots import snapshot_store

    base, tree = _trees(session, agent)
    patch = snapshot_store().diff(base, tree, binary=not sys.stdout.isatty())
    if not patch:
        say("It changed no file.")
    elif sys.stdout.isatty():
        from rich.console import Console
        from rich.syntax import Syntax

        from forkcli.ui.text import printable

        Console().print(Syntax(printable(patch), "diff", theme="ansi_dark", word_wrap=True))
    else:
        sys.stdout.buffer.write(os.fsencode(patch))


def merge(
    session: flags.Session = None,
    agent: flags.AgentId = "main",
    markers: Annotated[bool, Option("--markers", help="On a conflict, write markers as git would.")] = False,
) -> None:
    """Bring the file changes of a branch or child that ran isolated into this folder."""
    from forkcli.workspace.project import Project
    from forkcli.workspace.snapshots import snapshot_store

    (base, tree), store = _trees(session, agent), snapshot_store()
    with contextlib.closing(Project(Path.cwd(), store)) as project:
        ours = project.snapshot()
        merged = store.merge(base, ours, tree)
        conflicts = ", ".join(merged.conflicts)
        if conflicts and not markers:
            raise ForkagentError(f"Nothing was merged: {conflicts} also changed here. --markers writes the conflicts.")
        project.checkout.move(ours, merged.tree)
    changed = store.changed(ours, merged.tree)
    say(f"Merged: {', '.join(changed)}" if changed else "This folder already has its changes.")
    if conflicts:
        say(f"Resolve the conflicts in: {conflicts}")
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
    from forkcli.ui.comparison import print_comparison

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


def _trees(session: str | None, name: str) -> tuple[str, str]:
    from forkcli.workspace.snapshots import snapshot_store

    agent: Agent = load(session)[1].session.agent(name)
    if not agent.born.tree:
        raise BadInputError(
            f"Agent {name} of that session did not run isolated, so its changes are already in its folder."
        )
    snapshot_store().require(*agent.last_change)
    return agent.last_change
