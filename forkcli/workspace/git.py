"""Run git. These calls block, so the event loop reaches them through `in_thread`."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import ParamSpec, TypeVar

from forkcli.protocol.errors import ForkagentError

P = ParamSpec("P")
T = TypeVar("T")


class GitError(ForkagentError):
    """Files cannot be snapshotted, copied or merged."""


def git(
    *arguments: str,
    folder: Path,
    variables: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    fine: tuple[int, ...] = (0,),
    timeout: float | None = None,
    holding: tuple[int, ...] = (),
) -> str:
    """Its output, with file names decoded as Python decodes them. It keeps the locks in `holding`, even if we die."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            # A repository's own settings must not get a program run.
            ["git", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false", *arguments],
            cwd=folder, env={**inherited, "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **(variables or {})},
            input=stdin, capture_output=True, timeout=timeout, check=False, start_new_session=True, pass_fds=holding,
        )  # fmt: skip
    except FileNotFoundError:
        raise GitError("git is not installed." if folder.is_dir() else f"{folder} does not exist.") from None
    if done.returncode not in fine:
        said = done.stderr.decode(errors="replace").strip().split("\n")[0]
        raise GitError(f"git {arguments[0]} failed: {said}")
    return os.fsdecode(done.stdout)


def repository_top(folder: Path) -> Path:
    """Outside a repository, the folder itself."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def split(listing: str) -> list[str]:
    """The names in output that was asked for with -z."""
    return listing.split("\0")[:-1]


def joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """A caller that is cancelled still waits for the work to end, so that files are never left half changed."""
    task = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
