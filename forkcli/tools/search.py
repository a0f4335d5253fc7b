"""grep and glob: ripgrep where that is installed, and otherwise our own walk. Both honour .gitignore."""

import asyncio
import json
import re
import shutil
import sys
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from forkcli import config
from forkcli.kernel.tool import Arguments, Call, Result, Tool
from forkcli.protocol.errors import ToolError
from forkcli.sandbox.shell import Command
from forkcli.tools.access import Access
from forkcli.tools.context import ToolContext
from forkcli.workspace.workspace import Place

SECONDS = 60
_MOST_EXCLUDED = 500
GREP = "Search the contents of files for a regular expression. Gives path:line:text. Skips what git ignores."
GLOB = "List the files whose path matches a pattern such as **/*.py. Skips what git ignores."
_RIPGREP = ["rg", "--no-config", "--hidden", "--no-require-git", "--glob=!.git", "--sort=path", "--color=never"]


class GlobArguments(Arguments):
    pattern: str
    path: Annotated[str, Meta(description="Where to look")] = "."


class GrepArguments(GlobArguments):
    glob: Annotated[str, Meta(description="Only files that match this, such as *.py")] = ""
    ignore_case: bool = False
    context: Annotated[int, Meta(ge=0, le=50, description="Lines to show around each match")] = 0


class SearchTools:
    def __init__(self, context: ToolContext, access: Access) -> None:
        self._context, self._access = context, access

    def tools(self) -> list[Tool]:
        return [
            Tool(name, description, arguments, self._search, self._permit, repeatable=True, parallel=True)
            for name, description, arguments in (("grep", GREP, GrepArguments), ("glob", GLOB, GlobArguments))
        ]

    async def _permit(self, call: Call, given: GlobArguments) -> None:
        await self._access.permit_reading(call.agent, given.path)

    async def _search(self, call: Call, given: GlobArguments) -> Result:
        place = await self._access.place(call.agent, given.path)
        name = self._access.name(place)
        if not place.real.exists():
            raise ToolError(f"There is no file or folder {name}.")
        if "\0" in given.pattern + getattr(given, "glob", ""):
            raise ToolError("A pattern cannot hold a NUL character.")
        # Start in the folder that `name` is relative to, so that the paths printed are those that the model knows.
        folder = place.real if name.startswith("/") or name == "." else place.real.parents[len(Path(name).parts) - 1]
        folder = folder if folder.is_dir() else folder.parent
        glob = given.pattern.removeprefix(f"{place.known}/")
        copy = await self._copy_in_reach(call, place) if name.startswith("/") else ("", "")
        hidden = await self._hidden(call, place)
        grep = isinstance(given, GrepArguments) and _grep(given, name, copy, hidden)
        argv = grep or _walker(*copy, "glob", name, glob)
        if place.namespace:
            argv, folder = [*place.namespace.enter(folder), *argv], Path("/")
        command = Command(lambda: self._context.output_files.new_file("search"))
        done = await command.run(argv, folder, self._context.environment, json.dumps(hidden), SECONDS)
        found = re.sub(r"(?m)^\./", "", done.output).rstrip("\n")
        if done.code > 1:
            return Result(f"{found}\n[The search {done.ending}.]".strip(), error=True)
        return Result(found or "Nothing matches.")

    async def _hidden(self, call: Call, place: Place) -> list[str]:
        """The paths below `place` that searches leave out, named as the search will name them."""
        restrictions = self._context.approvals.restrictions
        approved = restrictions.unsearchable.covers(place.known)  # an ask rule covers it, and the user said yes
        patterns = restrictions.unreadable if approved else restrictions.unsearchable
        found = await asyncio.to_thread(patterns.find, place.known, place.real) if patterns else []
        if place.known in (copies := config.data_folder() / "projects").parents:  # they may hold denied files too
            found.append(copies)
        if patterns and place.known in self._context.root.parents:
            project = await self._access.place(call.agent, str(self._context.root))
            found += await asyncio.to_thread(patterns.find, project.known, project.real)
        inside = place.known.is_relative_to(self._access.folder)
        return [str(path.relative_to(self._access.folder) if inside else path) for path in found]

    async def _copy_in_reach(self, call: Call, place: Place) -> tuple[str, str]:
        """The project's path and that of the agent's copy, if a search of this place has to read the copy."""
        project = await self._access.place(call.agent, str(self._context.root))
        reached = place.real != place.known or project.known.is_relative_to(place.known)
        real = project.namespace.inside(project.real) if project.namespace else project.real
        return (str(project.known), str(real)) if reached and real != project.known else ("", "")


def _grep(given: GrepArguments, path: str, copy: tuple[str, str], hidden: list[str]) -> list[str]:
    # ripgrep's own --glob brings ignored files back, and a file type can only match a name.
    # Nor can it print a file under another name than the one that it read.
    simply_hidden = len(hidden) <= _MOST_EXCLUDED and all(re.fullmatch(r"[\w.@+-][\w./@+-]*", each) for each in hidden)
    if not shutil.which("rg") or set(given.glob) & set("/:![") or any(copy) or not simply_hidden:
        return _walker(*copy, "grep", path, given.glob, given.pattern, str(int(given.ignore_case)), str(given.context))
    options = ["--line-number", "--with-filename", "--no-heading", "--max-columns=400", "--max-columns-preview"]
    options += ["--ignore-case" if given.ignore_case else "--case-sensitive", f"--context={given.context}"]
    options += [f"--type-add=wanted:{given.glob}", "--type=wanted"] if given.glob else []
    options += [f"--glob=!/{each}" for each in hidden]
    return [*_RIPGREP, *options, f"--regexp={given.pattern}", "--", path]


def _walker(*arguments: str) -> list[str]:
    """In a process of its own, since a regular expression can run for ever and a thread cannot be stopped."""
    lister = " ".join(_RIPGREP) if shutil.which("rg") else ""
    return [sys.executable, "-I", str(Path(__file__).with_name("walker.py")), lister, *arguments]
