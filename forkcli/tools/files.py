"""read_file, write_file and edit_file."""

import asyncio
import difflib
import hashlib
import io
import itertools
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from forkcli import images
from forkcli.kernel.kernel import Kernel
from forkcli.kernel.tool import Arguments, Call, Result, Tool
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import ToolError
from forkcli.tools.access import Access
from forkcli.tools.text_file import TextFile
from forkcli.workspace.kinds import Place

LARGEST_WHOLE = 50 << 20  # larger files can be read in parts, but not edited
SHOWN_LINES = 2000
SHOWN_CHARACTERS = 60_000
_SHOWN_DIFF = 100_000

READ = "Read a text file, with line numbers, or look at an image, or list a folder. A long file comes in parts."
WRITE = "Create a file, or replace all of one that you have read. For a change to part of a file use edit_file."
EDIT = "Replace `old` with `new` in a file. `old` must match exactly, without the line numbers, and only once."


class ReadArguments(Arguments):
    path: str
    offset: Annotated[int, Meta(ge=0, le=10**12, description="The first line")] = 1
    limit: Annotated[int, Meta(ge=1, description="How many lines")] = SHOWN_LINES
    column: Annotated[int, Meta(ge=0, description="Characters to skip in the first line, if it is very long")] = 0


class WriteArguments(Arguments):
    path: str
    content: str


class EditArguments(Arguments):
    path: str
    old: Annotated[str, Meta(min_length=1)]
    new: str
    all: Annotated[bool, Meta(description="Replace every match")] = False


@dataclass(frozen=True)
class Change:
    data: bytes
    diff: str
    informed: bool  # the agent knows all that the file will hold


class FileTools:
    def __init__(self, kernel: Kernel, access: Access) -> None:
        self._places, self._access = kernel.workplaces, access

    def tools(self) -> list[Tool]:
        return [
            Tool("read_file", READ, ReadArguments, self._read, self._permit_reading, repeatable=True),
            Tool("write_file", WRITE, WriteArguments, self._change, self._permit_change),
            Tool("edit_file", EDIT, EditArguments, self._change, self._permit_change),
        ]

    async def _permit_reading(self, call: Call, given: ReadArguments) -> None:
        await self._access.permit_reading(call.agent, given.path)

    async def _read(self, call: Call, given: ReadArguments) -> Result:
        place = await self._access.place(call.agent, given.path)
        return await asyncio.to_thread(read, place, self._access.name(place), given)

    async def _permit_change(self, call: Call, given: WriteArguments | EditArguments) -> None:
        place = await self._access.place(call.agent, given.path, writing=True)
        tool = "edit_file" if isinstance(given, EditArguments) else "write_file"
        await self._access.permit_writing(call.agent, tool, place, self._plan(call, given, place).diff)

    async def _change(self, call: Call, given: WriteArguments | EditArguments) -> Result:
        place = await self._access.place(call.agent, given.path, writing=True)
        name = self._access.name(place)
        async with (workspace := self._places.of(call.agent)).lock:
            change = self._plan(call, given, place)  # again, for the file may have changed while the user was asked
            _write(place.real, change.data)
            changed = self._places.claim(call.agent, (name,))
            await self._places.snapshot_locked(call.agent, workspace)
        seen = {name: _digest(change.data)} if change.informed else {}
        verb = "Edited" if isinstance(given, EditArguments) else "Wrote"
        return Result(f"{verb} {name}.", diff=change.diff, seen=seen, changed=changed)

    def _plan(self, call: Call, given: WriteArguments | EditArguments, place: Place) -> Change:
        name, editing = self._access.name(place), isinstance(given, EditArguments)
        data = _whole(place.real, name) if editing or place.real.exists() else None
        seen = call.agent.seen.get(name)
        current = data is None or seen == _digest(data)
        before = TextFile.decode(data or b"", name)
        if isinstance(given, EditArguments):
            after = before.edited(given.old, given.new, every=given.all)
        elif current:
            after = before.rewritten(given.content)
        else:
            why = "has changed since you read it" if seen else "exists, and you have not read it"
            raise ToolError(f"{name} {why}. Read it first, so that you erase nobody's work.")
        return Change(after.encode(), _diff(name, before.text, after.text), current or seen is None)


def read(place: Place, name: str, given: ReadArguments) -> Result:
    path = place.real
    if path.is_dir():
        entries = sorted(entry.name + "/" * entry.is_dir() for entry in path.iterdir())
        more = [f"[and {len(entries) - SHOWN_LINES} more]"] * (len(entries) > SHOWN_LINES)
        return Result("\n".join([f"{name} is a folder:", *entries[:SHOWN_LINES], *more]))
    if path.is_file() and path.stat().st_size > LARGEST_WHOLE:
        with path.open("rb") as file:
            TextFile.decode(file.read(8192), name)
        with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as lines:
            return Result(_excerpt(lines, given))
    data = _whole(path, name)
    if path.suffix.lower() in images.SUFFIXES:
        return Result([images.image_block(data)])
    text = TextFile.decode(data, name)
    note = "\n[Bytes that are not UTF-8 show as \ufffd. An edit keeps them.]" * text.has_stray_bytes
    return Result(_excerpt(io.StringIO(text.text, newline="\n"), given) + note, seen={name: _digest(data)})


def _excerpt(lines: io.TextIOBase, given: ReadArguments) -> str:
    first, shown, room = max(given.offset, 1), list[str](), SHOWN_CHARACTERS
    for number, line in enumerate(itertools.islice(lines, first - 1, None), first):
        skipped = 0 if shown else given.column
        line = line.removesuffix("\n").removesuffix("\r")[skipped:]
        if shown and (len(shown) >= given.limit or len(line) > room):
            return "\n".join([*shown, f"[The file goes on: read on with offset={number}.]"])
        if len(line) > room:
            return (
                f"{number}\t{line[:room]}\n[The line goes on: read on with offset={number}, column={skipped + room}.]"
            )
        shown.append(f"{number}\t{line}")
        room -= len(line) + 8
    return "\n".join(shown) or ("[The file is empty.]" if first == 1 else f"[The file has fewer than {first} lines.]")


def _whole(path: Path, name: str) -> bytes:
    if not path.is_file():
        raise ToolError(f"{name} is not a regular file." if path.exists() else f"There is no file {name}.")
    if path.stat().st_size > LARGEST_WHOLE:
        raise ToolError(f"{name} is larger than {LARGEST_WHOLE >> 20} MB. Change it with a command.")
    return path.read_bytes()


def _write(path: Path, data: bytes) -> None:
    """Atomically where that keeps all else about the file, so that a full disk cannot leave half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    info = path.stat() if path.exists() else None
    if info is None or info.st_nlink > 1 or info.st_uid != os.geteuid() or not os.access(path, os.W_OK):
        path.write_bytes(data)
        return
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".forkagent-") as scratch:
        (draft := Path(scratch, "draft")).write_bytes(data)
        shutil.copymode(path, draft)
        draft.replace(path)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _diff(name: str, before: str, after: str) -> str:
    old, new = (_lines(text) for text in (before, after))
    diff = clean("\n".join(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")))
    return (
        diff
        if len(diff) <= _SHOWN_DIFF
        else f"{diff[:_SHOWN_DIFF]}\n[… and {len(diff) - _SHOWN_DIFF:,} characters more]"
    )


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
