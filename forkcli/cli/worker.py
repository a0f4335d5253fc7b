"""`forkagent worker`."""

from typing import Annotated

from typer import Option

from forkcli.cli.common import flags as shared
from forkcli.cli.common.database import Url, require


def worker(
    database: Url = None,
    concurrency: Annotated[int, Option(metavar="N", min=1, max=1000, help="Items at once.")] = 8,
    yes: Annotated[bool, Option("--yes", "-y", help="Approve every tool call. Without it, no command runs.")] = False,
    allow: Annotated[
        list[str] | None, Option(metavar="RULE", help="Allow calls such as 'web_fetch(*.org)'. Repeatable.")
    ] = None,
    deny: shared.Deny = None,
    mode: Annotated[shared.Mode | None, Option(help="What is approved; nobody is asked about the rest.")] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Check, or fetch, this model first. A job names its own.")
    ] = None,
) -> None:
    """Serve the map jobs in a database, until stopped."""
    url = require(database)
    from forkcli.cli.common import launch
    from forkcli.cli.work import jobs

    launch.run(jobs.serve(url, concurrency, shared.ModelFlags(model, yes=yes, mode=mode, allow=allow, deny=deny)))
