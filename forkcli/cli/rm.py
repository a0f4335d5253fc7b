"""`forkagent rm`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from forkcli.frontends.headless.output import say
from forkcli.protocol.errors import BadInputError

if TYPE_CHECKING:
    pass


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
