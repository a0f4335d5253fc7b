"""`forkagent commit`."""

from typing import TYPE_CHECKING

from forkcli.cli.common import flags
from forkcli.cli.common.sessions import load_here, this_machine
from forkcli.frontends.headless.output import print_report

if TYPE_CHECKING:
    from forkcli.protocol.operations import Commit


def commit(session: flags.Session = None, as_json: flags.Json = False) -> None:
    """Make a git commit of each merged child's changes, then one of main's. Your own changes stay as they are."""
    import asyncio

    from forkcli.frontends.terminal.views import tracing

    made = asyncio.run(_commit(session))
    print_report(made, tracing.commits(made), as_json=as_json)


async def _commit(name: str | None) -> "list[Commit]":
    from forkcli.changes import commits
    from forkcli.threads import in_thread

    with this_machine() as machine:
        _, session = load_here(name, machine)
        async with machine.original.lock:
            return await in_thread(commits.commit, session, machine.project, machine.snapshots)
