"""The commands that look after saved sessions: show, list and rm."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from forkcli.cli import flags
from forkcli.cli.output import print_json, say
from forkcli.protocol.errors import BadInputError

if TYPE_CHECKING:
    from forkcli.store.reader import Saved


def load(session: str | None) -> "tuple[Path, Saved]":
    """Read a session that the user named, and say what was wrong with its file."""
    from forkcli.store import index, loading

    path = index.latest(Path.cwd()) if session is None else index.find(session)
    saved = loading.load(path)
    for warning in saved.warnings:
        say(warning)
    return path, saved


def show(session: flags.Session = None, agent: flags.AgentId = "main", as_json: flags.Json = False) -> None:
    """Print the numbered messages and the tree of agents."""
    from forkcli.protocol.records import Status
    from forkcli.store.file import is_being_written

    path, saved = load(session)
    state, chosen = saved.session, saved.session.agent(agent)
    if (live := [each for each in state.agents.values() if each.live]) and not is_being_written(path):
        for each in live:
            state.apply(Status(agent=each.id, status="interrupted", time=saved.records[-1].time))
    if not as_json:
        from forkcli.frontends.terminal.views.show import show as draw

        return draw(state, chosen)
    messages = [
        {"n": number, "role": message.role, "kind": message.kind, "text": message.text}
        | (
            {"calls": [{"name": call["name"], "input": call["input"]} for call in message.calls]}
            if message.calls
            else {}
        )
        for number, message in enumerate(state.path(chosen), 1)
    ]
    agents = [
        {
            "id": each.id,
            "parent": each.start.parent,
            "status": each.status,
            "task": each.start.task if each.parent else state.header.title,
            "usage": each.bill.usage,
            "cost_usd": each.bill.cost_usd and round(each.bill.cost_usd, 8),
        }
        for each in state.main.subtree()
    ]
    return print_json({"id": state.header.id, "model": chosen.setup.model, "messages": messages, "agents": agents})


def list_sessions(
    search: Annotated[str | None, Argument(help="Only sessions whose messages or name hold this text.")] = None,
    folder: Annotated[Path | None, Option(metavar="PATH", help="Only sessions of this folder or below it.")] = None,
    as_json: flags.Json = False,
) -> None:
    """List sessions, newest first, each fork under its source."""
    from forkcli.frontends.terminal.views.listing import lines
    from forkcli.store import index

    found = list(index.listings())
    if folder:
        inside = f"{folder.resolve()}/".replace("//", "/")
        found = [each for each in found if f"{each.header.folder}/".startswith(inside)]
    if search:
        found = [each for each in found if index.mentions(each, search)]
    if as_json:
        return print_json([each.summary() for each in found])
    if not found:
        return say(
            "No session matches." if search or folder else "There are no sessions yet. Start one with `forkagent`."
        )
    return print("".join(lines(found, Path.cwd())), end="")


def remove(sessions: Annotated[list[str], Argument(metavar="SESSION...", help="Paths, ids or names.")]) -> None:
    """Delete sessions, with their snapshots and kept output. Their forks stay whole."""
    from forkcli import config
    from forkcli.store import index
    from forkcli.workspace.housekeeping import forget

    paths = dict.fromkeys(map(index.find, sessions))
    if shipped := next((path for path in paths if path.is_relative_to(config.examples_folder())), None):
        raise BadInputError(f"{shipped} is a shipped example, and stays.")
    for path in paths:
        if orphan := index.delete(path):
            forget(orphan)
        say(f"Deleted {path}")
