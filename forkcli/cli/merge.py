"""`forkagent merge`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, confirm

from forkcli.cli.common import flags
from forkcli.cli.common.sessions import isolated_agent, load, this_machine, writing_to
from forkcli.frontends.headless.output import print_json, print_report, say
from forkcli.protocol.errors import BadInputError, ForkagentError
from forkcli.protocol.plain import printable

if TYPE_CHECKING:
    from forkcli.machine import Machine
    from forkcli.protocol.agent import Agent
    from forkcli.workspace.merging import Applied


def merge(
    session: flags.Session = None,
    agent: flags.AgentId = "main",
    markers: Annotated[bool, Option("--markers", help="On a conflict, write markers as git would.")] = False,
    any_branch: Annotated[
        bool, Option("--any-branch", help="Merge even if you have switched git branch since the fork.")
    ] = False,
    branch: Annotated[
        str | None, Option(metavar="NAME", help="Commit them on a new git branch instead, and touch no file.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Bring the file changes of a branch or child that ran isolated into this folder."""
    if branch is not None and markers:
        raise BadInputError("Give --branch or --markers, not both.")
    import asyncio

    from forkcli.changes import commits, history
    from forkcli.frontends.terminal.views import tracing
    from forkcli.protocol.blocks import clean

    path, saved = load(session)
    source = isolated_agent(saved.session, agent)
    with this_machine() as machine:
        if branch is not None:
            made = commits.commit_to_branch(saved.session, source, branch, machine.project, machine.snapshots)
            print_report(made, tracing.branch_made(branch, made), as_json=as_json)
            return
        ours, result = asyncio.run(_land(machine, source, markers=markers, any_branch=any_branch))
        changed = list(map(clean, machine.snapshots.changed(ours, result.tree)))
        say(f"Merged: {', '.join(changed)}" if changed else "This folder already has its changes.")
        in_this_folder = history.belongs_to(saved.session.header.folder, machine.project)
        if changed and in_this_folder and not saved.session.main.start.tree:
            _record(machine, path, agent, ours, result.tree)
    if as_json:
        print_json({"files": changed, "conflicts": list(map(clean, result.conflicts))})
    if result.conflicts:
        say(f"Resolve the conflicts in: {', '.join(result.conflicts)}")
        raise Exit(1)


async def _land(machine: "Machine", agent: "Agent", *, markers: bool, any_branch: bool) -> "tuple[str, Applied]":
    from forkcli.protocol import wording
    from forkcli.workspace import merging

    warning = "" if any_branch else wording.branch_switch(agent.git_branch, machine.project.git_branch())
    if warning and not (sys.stdin.isatty() and confirm(f"{printable(warning)} Merge all the same?", err=True)):
        raise ForkagentError(f"Nothing was merged. {warning} Switch back, or pass --any-branch.")
    async with (folder := machine.original).lock:
        patch = merging.Patch(*agent.last_change)
        ours, [result] = await merging.land(folder, machine.snapshots, [patch], markers=markers)
    if result.conflicts and (result.obstructed or not markers):
        hint = "Move it away first." if result.obstructed else "--markers writes the conflicts."
        raise ForkagentError(f"Nothing was merged: {result.explanation} {hint}")
    return ours, result


def _record(machine: "Machine", path: Path, child: str, before: str, after: str) -> None:
    """Credit the child in its session, so that undo and commit know of this merge."""
    from forkcli.changes import recording

    try:
        with writing_to(path) as journal:
            recording.record_merge(journal, machine.snapshots, journal.session.agent(child), before, after)
    except ForkagentError:
        say("Its session is in use or cannot be written, so undo and commit will take these changes for your own.")
