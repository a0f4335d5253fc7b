"""`forkagent chat`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from forkcli.cli.common import detaching
from forkcli.cli.common import flags as shared
from forkcli.cli.common.flags import ModelFlags, with_model_flags
from forkcli.cli.common.sessions import to_resume


@with_model_flags
def chat(
    flags: ModelFlags,
    prompt: Annotated[str | None, Argument(help="The first thing to say.", show_default=False)] = None,
    latest: shared.Latest = False,
    resume: shared.Resume = None,
) -> None:
    """Chat with the agent. Without a terminal, it reads one prompt a line."""
    open_chat(flags, prompt, to_resume(latest, resume, prefer_chat=True))


def open_chat(flags: ModelFlags, prompt: str | None, path: Path | None) -> None:
    if detaching.on_terminal():
        detaching.fork_worker()
    from forkcli.cli.common import launch
    from forkcli.cli.work.chat import start_chat

    launch.run(start_chat(flags, prompt, path))
