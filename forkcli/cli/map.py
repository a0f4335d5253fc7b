"""`forkagent map`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from forkcli.cli.common import detaching
from forkcli.cli.common import flags as shared
from forkcli.cli.common.database import Url, require
from forkcli.cli.common.flags import ModelFlags, with_model_flags
from forkcli.protocol.errors import BadInputError


@with_model_flags
def map_items(
    flags: ModelFlags,
    template: Annotated[str, Argument(help="Each item's task, with {item} or {column}.")],
    items: Annotated[Path, Option(metavar="FILE", help="Lines, JSON, JSON Lines, CSV or a table; - is stdin.")],
    then: Annotated[
        list[str] | None, Option(metavar="TEMPLATE", help="A further stage, with {previous}; !COMMAND runs a command.")
    ] = None,
    session: Annotated[str | None, Option("--session", metavar="SESSION", help="Fork each item from its end.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Gets a JSON line an item, in place of stdout.")] = None,
    workspace: shared.Workspace = None,
    check: shared.Check = None,
    repair: Annotated[bool, Option("--repair", help="An item whose changes conflict redoes them. Isolates.")] = False,
    schema: Annotated[Path | None, Option(metavar="FILE", help="A JSON Schema that each answer must fit.")] = None,
    database: Url = None,
    detach: Annotated[
        bool, Option("--detach", help="Print the session's or job's id, and go on in the background.")
    ] = False,
    as_json: shared.Json = False,
) -> None:
    """Fork a child for each item of a file: here, or with --database on the workers that serve it."""
    url = require(database) if database else ""
    if url and detach and out:
        raise BadInputError("A detached job writes no file. Give --out later, to `forkagent jobs follow`.")
    if repair and url:
        raise BadInputError("--repair does not work with --database: changes are merged here, after the workers end.")
    if detach and not url:
        detaching.fork_worker()
    from forkcli.cli.common import launch
    from forkcli.cli.work.map_items import MapInput, run_map

    given = MapInput.read(
        [template, *(then or [])], items, session, out, workspace, check, repair=repair, schema=schema
    )
    if url:
        from forkcli.cli.work import jobs

        launch.run(jobs.submit(url, flags, given, session, detach=detach, as_json=as_json))
    else:
        launch.run(run_map(flags, given, session, detach=detach, as_json=as_json))
