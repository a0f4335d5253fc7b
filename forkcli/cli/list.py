"""`forkagent list`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from forkcli.cli.common import flags
from forkcli.frontends.headless.output import print_json, say

if TYPE_CHECKING:
    pass


def list_sessions(
    search: Annotated[str | None, Argument(help="Only sessions whose messages or name hold this text.")] = None,
    folder: Annotated[Path | None, Option(metavar="PATH", help="Only sessions of this folder or below it.")] = None,
    as_json: flags.Json = False,
) -> None:
    """List sessions, newest first, each branch under its source."""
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
