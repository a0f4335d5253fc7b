"""`forkagent blame`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from forkcli.cli.common import flags
from forkcli.cli.common.sessions import this_machine
from forkcli.frontends.headless.output import print_json, print_report, say
from forkcli.protocol.errors import BadInputError

if TYPE_CHECKING:
    from forkcli.protocol.operations import BlamedLine


def blame(
    file: Annotated[str, Argument(help="A file of this project.", show_default=False)],
    line: Annotated[int | None, Option(metavar="N", min=1, help="Only this line.")] = None,
    ask: Annotated[
        str | None, Option(metavar="QUESTION", help="Ask that line's author, as it was just after writing it.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Show the session, agent, message and prompt that wrote each line of a file."""
    if ask is not None and line is None:
        raise BadInputError("--ask needs --line N, to know whose author to ask.")
    from forkcli.changes import blame as blaming
    from forkcli.frontends.terminal.views import tracing

    with this_machine() as machine:
        rows = [row for row, _ in blaming.blame(machine.project, machine.snapshots, file, line, say)]
    if ask is None:
        print_report(rows, "\n".join(tracing.blamed(rows)), as_json=as_json)
        return
    from forkcli.cli.common import launch

    say("\n".join([*tracing.blamed(rows), ""]))
    launch.run(_ask(file, rows[0], ask, as_json=as_json))


async def _ask(file: str, row: "BlamedLine", question: str, *, as_json: bool) -> int:
    import msgspec

    from forkcli.frontends.terminal.watch import print_answer
    from forkcli.protocol.operations import AskAuthor
    from forkcli.runtime import Options, Runtime

    async with Runtime(Options()) as runtime:
        answer, cost = await runtime.ask_author(AskAuthor(file, row.line, question))
    if as_json:
        print_json([msgspec.structs.asdict(row) | {"answer": answer, "cost_usd": cost}])
    else:
        print_answer(answer)
    return 0
