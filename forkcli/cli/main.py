"""The program's entry: an error becomes a sentence and an exit status."""

import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from forkcli.cli import (
    chat,
    compare,
    diff,
    doctor,
    export,
    fork,
    import_,
    jobs,
    merge,
    replay,
    rm,
    run,
    running,
    show,
    worker,
)
from forkcli.cli.acp import acp
from forkcli.cli.bisect import bisect
from forkcli.cli.blame import blame
from forkcli.cli.commit import commit
from forkcli.cli.common import database
from forkcli.cli.gc import collect_garbage
from forkcli.cli.list import list_sessions
from forkcli.cli.map import map_items
from forkcli.cli.mcp import app as mcp_commands
from forkcli.cli.undo import undo
from forkcli.frontends.headless.output import discard, say
from forkcli.protocol.errors import INTERRUPTED, ForkagentError, describe

BUG = "forkagent: this is a bug in forkagent"
_OWN_OPTIONS = ("-h", "--help", "--version", "--install-completion", "--show-completion")

app = typer.Typer(
    name="forkagent",
    help="A terminal agent whose model can fork. With no command, it opens the chat.",
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "chat": chat.chat,
    "run": run.run,
    "fork": fork.fork,
    "map": map_items,
    "ps": running.ps,
    "attach": running.attach,
    "tell": running.tell,
    "stop": running.stop,
    "wait": running.wait,
    "replay": replay.replay,
    "show": show.show,
    "list": list_sessions,
    "rm": rm.remove,
    "import": import_.import_file,
    "export": export.export,
    "diff": diff.diff,
    "merge": merge.merge,
    "compare": compare.compare,
    "undo": undo,
    "commit": commit,
    "blame": blame,
    "bisect": bisect,
    "acp": acp,
    "worker": worker.worker,
    "jobs": jobs.jobs,
    "gc": collect_garbage,
    "doctor": doctor.doctor,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)
app.add_typer(mcp_commands, name="mcp")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"forkagent {version('forkagent')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(100_000)  # imports make many objects and little garbage, and each collection walks them
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller; this also keeps a session file off its descriptor
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115, PTH123
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    arguments = sys.argv[1:]
    if not arguments or " " in arguments[0] or (arguments[0].startswith("-") and arguments[0] not in _OWN_OPTIONS):
        arguments = ["chat", *arguments]
    try:
        database.refuse_stray_url(arguments)
        app(arguments, prog_name="forkagent")
    except ForkagentError as error:
        say(f"forkagent: {error}")
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OSError as error:
        discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            say(f"forkagent: {describe(error)}")
        sys.exit(1)
    except Exception as error:
        import tempfile
        import traceback

        with tempfile.NamedTemporaryFile(
            "w", prefix="forkagent-", suffix=".log", delete=False, errors="replace"
        ) as log:
            traceback.print_exception(error, file=log)
        say(f"{BUG} ({type(error).__name__}). What was saved is intact. Please report it with {log.name}.")
        sys.exit(1)
