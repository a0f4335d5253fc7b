"""`forkagent fork`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from forkcli.cli.common import detaching
from forkcli.cli.common import flags as shared
from forkcli.cli.common.flags import ModelFlags, with_model_flags
from forkcli.protocol.errors import BadInputError


@with_model_flags
def fork(
    flags: ModelFlags,
    at: Annotated[
        int, Option(metavar="N", help="Keep messages 1 to N. -1 is the last, and 0 keeps only the settings.")
    ],
    prompts: Annotated[list[str] | None, Argument(help="A branch for each. With none, the chat opens.")] = None,
    session: Annotated[str | None, Option("--session", metavar="SESSION", help=shared.SESSION_HELP)] = None,
    agent: shared.AgentId = "main",
    models: Annotated[str | None, Option(metavar="A,B", help="A branch on each of these, for each prompt.")] = None,
    workspace: shared.Workspace = None,
    check: shared.Check = None,
    detach: shared.Detach = False,
    as_json: shared.Json = False,
) -> None:
    """Start a branch: a new session from any message of another, which stays as it is."""
    prompts = list(prompts or [])
    if prompts and session is None and _names_a_file(prompts[0]):
        session = prompts.pop(0)
    if len(prompts) > 1 and all(len(prompt.split()) <= 1 for prompt in prompts):
        raise BadInputError(f'Each argument is a prompt of its own. For one prompt, add quotes: "{" ".join(prompts)}".')
    if not all(map(str.strip, prompts)) or ((as_json or detach or models is not None) and not prompts):
        raise BadInputError("A prompt is empty or missing. Say what the branch is to do.")
    names = [] if models is None else [name.strip() for name in models.split(",")]
    if not all(names):
        raise BadInputError("--models has an empty name. Write it as --models A,B.")
    if names and flags.model:
        raise BadInputError("Give --model or --models, not both.")
    if detach or (not prompts and detaching.on_terminal()):
        detaching.fork_worker()
    from forkcli.cli.common import launch
    from forkcli.cli.work.fork import Point, fork_by_hand
    from forkcli.store import index

    path = index.find(session) if session is not None else index.latest(Path.cwd(), skip_fresh_forks=True)
    launch.run(
        fork_by_hand(flags, Point(path, agent, at), prompts, names, workspace, check, detach=detach, as_json=as_json)
    )


def _names_a_file(argument: str) -> bool:
    """A sentence that happens to end in a file's name is a prompt."""
    return argument.endswith((".json", ".jsonl")) and (len(argument.split()) == 1 or Path(argument[:255]).is_file())
