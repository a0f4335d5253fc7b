"""`forkagent undo`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from forkcli.cli.common import flags
from forkcli.cli.common.sessions import load_here, this_machine, writing_to
from forkcli.frontends.headless.output import print_report
from forkcli.protocol.errors import BadInputError

if TYPE_CHECKING:
    from forkcli.protocol.operations import Undone


def undo(
    session: flags.Session = None,
    agent: Annotated[str | None, Option("--agent", metavar="ID", help="Only this child's, such as 2 or 2.1.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Take back the last prompt's file changes, or one child's. Other changes, and your own edits, stay."""
    import asyncio

    from forkcli.frontends.terminal.views import tracing

    result = asyncio.run(_undo(session, agent))
    print_report(result, tracing.undone(result), as_json=as_json)


async def _undo(name: str | None, agent: str | None) -> "Undone":
    from forkcli.changes import undo as undoing
    from forkcli.store.file import is_being_written
    from forkcli.threads import to_the_end

    with this_machine() as machine:
        path, session = load_here(name, machine)
        if session.main.start.tree:
            return await to_the_end(undoing.undo_merged_branch(session, machine.original, machine.snapshots, agent))
        if is_being_written(path):
            raise BadInputError("That session is open in another forkagent. Use /undo there, or close it.")
        with writing_to(path) as journal:
            return await to_the_end(undoing.undo(journal, machine.original, machine.snapshots, agent))
