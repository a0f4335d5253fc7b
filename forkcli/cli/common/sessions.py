"""Find and read the session that the user named."""

from pathlib import Path
from typing import TYPE_CHECKING

from forkcli.frontends.headless.output import say
from forkcli.protocol.errors import BadInputError

if TYPE_CHECKING:
    from forkcli.protocol.agent import Agent
    from forkcli.store.reader import Saved


def load(session: str | None) -> "tuple[Path, Saved]":
    """Read a session that the user named, and say what was wrong with its file."""
    from forkcli.store import index, loading

    path = index.latest(Path.cwd()) if session is None else index.find(session)
    saved = loading.load(path)
    for warning in saved.warnings:
        say(warning)
    return path, saved


def to_resume(latest: bool, resume: str | None) -> Path | None:
    from forkcli.store import index

    if latest and resume is not None:
        raise BadInputError("Give -c or --resume, not both.")
    return index.latest(Path.cwd()) if latest else None if resume is None else index.find(resume)


def isolated_agent(session: str | None, name: str) -> "Agent":
    from forkcli.workspace.snapshots import snapshot_store

    agent: Agent = load(session)[1].session.agent(name)
    if not agent.start.tree:
        raise BadInputError(
            f"Agent {name} of that session did not run isolated, so its changes are already in its folder."
        )
    snapshot_store().require(*agent.last_change)
    return agent
