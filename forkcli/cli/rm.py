"""`forkagent rm`."""

from typing import Annotated

from typer import Argument

from forkcli.frontends.headless.output import say
from forkcli.protocol.errors import BadInputError


def remove(sessions: Annotated[list[str], Argument(metavar="SESSION...", help="Paths, ids or names.")]) -> None:
    """Delete sessions, with their snapshots and saved tool output. Their branches stay whole."""
    from forkcli import config
    from forkcli.store import index
    from forkcli.workspace.housekeeping import forget

    paths = dict.fromkeys(map(index.find, sessions))
    if shipped := next((path for path in paths if path.is_relative_to(config.examples_folder())), None):
        raise BadInputError(f"{shipped} is a shipped example, and stays.")
    orphans = []
    try:
        for path in paths:
            if orphan := index.delete(path):
                orphans.append(orphan)
            say(f"Deleted {path}")
    finally:
        if not forget(orphans):
            say("Another forkagent is running, so their snapshots stay until `forkagent gc` runs alone.")
