"""The commands that can call a model. They check their arguments, then hand over."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from forkcli.cli import flags as shared
from forkcli.cli import fleet
from forkcli.cli.flags import ModelFlags, with_model_flags
from forkcli.protocol.errors import BadInputError

DEMO = "fork.json"


@with_model_flags
def chat(
    flags: ModelFlags,
    prompt: Annotated[str | None, Argument(help="The first thing to say.", show_default=False)] = None,
    latest: shared.Latest = False,
    resume: shared.Resume = None,
) -> None:
    """Chat with the agent. Without a terminal, it reads one prompt a line."""
    from forkcli.cli import interactive, launch

    launch.run(interactive.chat(flags, prompt, _to_resume(latest, resume)))


@with_model_flags
def run(
    flags: ModelFlags,
    prompt: Annotated[str | None, Argument(help="What to do; - reads it from stdin.", show_default=False)] = None,
    latest: shared.Latest = False,
    resume: shared.Resume = None,
    as_json: shared.Json = False,
) -> None:
    """Run one prompt, with no questions asked. With -c or --resume and no prompt, finish what was cut off."""
    typed = prompt != "-"
    if not typed:
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    if not (prompt or "").strip() and (prompt is not None or not (latest or resume)):
        raise BadInputError('The prompt is empty. Say what you want done: forkagent run "…".')
    path = _to_resume(latest, resume)
    from forkcli.cli import headless, launch

    launch.run(headless.run(flags, prompt, path, typed=typed, as_json=as_json))


@with_model_flags
def fork(
    flags: ModelFlags,
    at: Annotated[
        int, Option(metavar="N", help="Keep messages 1 to N. -1 is the last, and 0 keeps only the settings.")
    ],
    prompts: Annotated[list[str] | None, Argument(help="A branch for each. With none, the chat opens.")] = None,
    session: Annotated[str | None, Option("--session", metavar="SESSION", help=shared.SESSION_HELP)] = None,
    agent: shared.AgentId = "main",
    workspace: shared.Workspace = None,
    check: shared.Check = None,
    as_json: shared.Json = False,
) -> None:
    """Start a new session from any message of another, which stays as it is."""
    prompts = list(prompts or [])
    if prompts and session is None and _names_a_file(prompts[0]):
        session = prompts.pop(0)
    if len(prompts) > 1 and all(len(prompt.split()) <= 1 for prompt in prompts):
        raise BadInputError(f'Each argument is a prompt of its own. For one prompt, add quotes: "{" ".join(prompts)}".')
    if not all(map(str.strip, prompts)) or (as_json and not prompts):
        raise BadInputError("A prompt is empty or missing. Say what the branch is to do.")
    from forkcli.cli import forking, launch
    from forkcli.store import index

    path = index.find(session) if session is not None else index.latest(Path.cwd(), skip_fresh_forks=True)
    launch.run(forking.fork(flags, forking.Point(path, agent, at), prompts, workspace, check, as_json=as_json))


@with_model_flags
def map_items(
    flags: ModelFlags,
    template: Annotated[str, Argument(help="Each item's task, with {item} or {column}.")],
    items: Annotated[Path, Option(metavar="FILE", help="Lines of text, JSON, JSON Lines or CSV; - is stdin.")],
    then: Annotated[
        list[str] | None, Option(metavar="TEMPLATE", help="A further stage, with {previous}; !COMMAND runs a command.")
    ] = None,
    session: Annotated[str | None, Option("--session", metavar="SESSION", help="Fork each item from its end.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Gets a JSON line an item, in place of stdout.")] = None,
    workspace: shared.Workspace = None,
    check: shared.Check = None,
    database: fleet.Url = None,
    detach: Annotated[bool, Option("--detach", help="With --database: print the job's id, and do not wait.")] = False,
    as_json: shared.Json = False,
) -> None:
    """Fork a child for each item of a file: here, or with --database on the workers that serve it."""
    url = fleet.require(database) if database or detach else ""
    if detach and out:
        raise BadInputError("A detached job writes no file. Give --out later, to `forkagent jobs follow`.")
    from forkcli.cli import launch, mapping

    order = mapping.Order.read([template, *(then or [])], items, session, out, workspace, check)
    if url:
        from forkcli.cli import fleet_jobs

        launch.run(fleet_jobs.submit(url, flags, order, session, detach=detach, as_json=as_json))
    else:
        launch.run(mapping.run(flags, order, session, as_json=as_json))


def replay(
    session: shared.Session = None,
    speed: Annotated[float, Option(metavar="X", min=0.01, help="How many times faster.")] = 1.0,
    instant: Annotated[bool, Option("--instant", help="Print it all at once.")] = False,
    demo: Annotated[bool, Option("--demo", help="Play a shipped recording.")] = False,
) -> None:
    """Play a session as it happened. No model is called and no tool is run."""
    import asyncio

    from forkcli import config
    from forkcli.cli.sessions import load
    from forkcli.frontends.terminal.replay.player import play

    path, saved = load(str(config.examples_folder() / DEMO) if demo else session)
    if chosen := asyncio.run(play(saved.records, speed=speed, instant=instant)):
        from forkcli.cli import forking, launch

        launch.run(forking.fork(ModelFlags(), forking.Point(path, *chosen), [], None, None, as_json=False))


def _names_a_file(argument: str) -> bool:
    """A sentence that happens to end in a file's name is a prompt."""
    return argument.endswith((".json", ".jsonl")) and (len(argument.split()) == 1 or Path(argument[:255]).is_file())


def _to_resume(latest: bool, resume: str | None) -> Path | None:
    from forkcli.store import index

    if latest and resume is not None:
        raise BadInputError("Give -c or --resume, not both.")
    return index.latest(Path.cwd()) if latest else None if resume is None else index.find(resume)
