"""Completes slash commands, their arguments, and `@file` mentions."""

import heapq
import itertools
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from forkcli.protocol.errors import WorkspaceError
from forkcli.workspace.git import git, split

MOST_FILES = 50_000
MOST_OFFERS = 50
STALE_SECONDS = 10


class Completions(Completer):
    """`commands` gives each name's summary, and `arguments` gives the words that may follow one."""

    def __init__(
        self, folder: Path, commands: Callable[[], Mapping[str, str]], arguments: Callable[[str], Iterable[str]]
    ) -> None:
        self._folder, self._commands, self._arguments = folder, commands, arguments
        self._files: list[str] = []
        self._listed_at = float("-inf")

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        if mention := re.search(r"(?:^|\s)@(\S*)\Z", text[-500:]):
            for path in self._matching(mention[1]):
                yield Completion(f'"{path}"' if " " in path else path, -len(mention[1]), path)
        elif re.fullmatch(r"/[\w:-]*", text):
            for name, summary in self._commands().items():
                if name.startswith(text[1:]):
                    yield Completion(f"/{name}", -len(text), display_meta=summary)
        elif command := re.fullmatch(r"/(\w+) +(\S*)", text):
            for word in self._arguments(command[1]):
                if word.startswith(command[2]):
                    yield Completion(word, -len(command[2]))

    def _matching(self, typed: str) -> list[str]:
        if time.monotonic() - self._listed_at > STALE_SECONDS:
            self._files, self._listed_at = project_files(self._folder), time.monotonic()
        wanted = typed.casefold()

        def rank(path: str) -> tuple[bool, int, str]:
            starts = path.casefold().startswith(wanted) or path.rpartition("/")[2].casefold().startswith(wanted)
            return not starts, path.count("/"), path

        return heapq.nsmallest(MOST_OFFERS, (path for path in self._files if wanted in path.casefold()), key=rank)


def project_files(folder: Path) -> list[str]:
    """The files that git does not ignore or, outside a repository, those that are not hidden."""
    try:
        listing = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=folder, timeout=3)
        names: Iterable[str] = split(listing) or _walk(folder)
    except (WorkspaceError, OSError, subprocess.TimeoutExpired):
        names = _walk(folder)
    return [name for name in itertools.islice(names, MOST_FILES) if name.isprintable()]


def _walk(folder: Path) -> Iterator[str]:
    for root, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name not in ("node_modules", "__pycache__")]
        place = Path(root).relative_to(folder)
        yield from (str(place / name) for name in files if name[0] != ".")
