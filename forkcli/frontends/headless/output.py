"""Plain output. stdout holds only answers and JSON; all else goes to stderr."""

import os
import shlex
import sys
from pathlib import Path
from typing import TextIO

import msgspec

from forkcli.frontends.terminal.screen.text import printable


def say(text: str) -> None:
    try:
        print(printable(text), file=sys.stderr, flush=True)
    except OSError:  # nobody is reading, which is no reason to stop or to change the exit status
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Send a broken stream to the null device, or Python's last flush would fail on it again."""
    with open(os.devnull, "w") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_report(value: object, text: str, *, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        print(printable(text), flush=True)


def handle(path: Path) -> str:
    """The shortest way to name a session in a command."""
    from forkcli.store import index

    return path.stem if path.parent == index.sessions_folder() else shlex.quote(str(path))


def say_how_to_resume(path: Path | None) -> None:
    if path:
        say(f"Saved as {path}\nResume with: forkagent chat --resume {handle(path)}")
