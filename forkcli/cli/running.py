"""`forkagent ps`, `attach`, `tell`, `stop` and `wait`: the commands that reach a running session."""

from typing import Annotated

from typer import Argument, Exit, Option

from forkcli.cli.common import detaching
from forkcli.cli.common import flags as shared
from forkcli.protocol.errors import BadInputError

_HELP = "A path, an id, the start of an id, or a name."
Named = Annotated[str, Argument(help=_HELP, show_default=False, autocompletion=shared.session_ids)]


def ps(as_json: shared.Json = False) -> None:
    """List the running sessions, with their agents, cost and questions."""
    import asyncio

    from forkcli.cli.work import running

    asyncio.run(running.list_running(as_json=as_json))


def attach(
    session: Annotated[
        str | None, Argument(help=f"{_HELP} By default, the one that runs here.", show_default=False)
    ] = None,
) -> None:
    """Open the chat on a running session. Leaving it does not stop the work."""
    if not detaching.on_terminal():
        raise BadInputError("attach needs a terminal. `forkagent wait` prints the answer when it comes.")
    detaching.fork_worker()
    from forkcli.cli.common import launch
    from forkcli.cli.work import chat, running

    async def work() -> int:
        return await chat.attach(shared.ModelFlags(), await running.find(session))

    launch.run(work())


def tell(session: Named, text: Annotated[str, Argument(help="What to say.")], agent: shared.AgentId = "main") -> None:
    """Steer a running session, or one of its children."""
    import asyncio

    from forkcli.cli.work import running

    asyncio.run(running.tell(session, text, agent))


def stop(
    session: Named,
    agent: Annotated[str | None, Option("--agent", metavar="ID", help="Kill only this child.")] = None,
) -> None:
    """Stop a running session, which can then be resumed."""
    import asyncio

    from forkcli.cli.work import running

    asyncio.run(running.stop(session, agent))


def wait(session: Named, as_json: shared.Json = False) -> None:
    """Wait for a session's work to end, then print and exit as `run` does."""
    import asyncio

    from forkcli.cli.work import running

    raise Exit(asyncio.run(running.wait(session, as_json=as_json)))
