"""Where agents' files are: the user's own folder, or a private copy that is seen at the same paths."""

import asyncio
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from forkcli.protocol.errors import ToolError
from forkcli.sandbox import bubblewrap
from forkcli.sandbox.policy import Mount
from forkcli.workspace import landing
from forkcli.workspace.child_git import Starts
from forkcli.workspace.copies import Copy
from forkcli.workspace.entries import make_folders
from forkcli.workspace.folder_lock import FolderLock
from forkcli.workspace.git import GitError, in_thread
from forkcli.workspace.project import Project, landings_folder
from forkcli.workspace.snapshots import Snapshots


@dataclass(frozen=True)
class Place:
    """A path as the model knows it, with links followed, and where its bytes are."""

    known: Path
    real: Path


class Workspace(Protocol):
    git_branch: str  # at the last snapshot; empty for a copy, and outside a repository
    commits: tuple[str, ...]  # the messages of those that were made in a copy, at the last snapshot

    @property
    def lock(self) -> AbstractAsyncContextManager[None]:
        """Held to snapshot, to merge, and to write a file."""

    async def locate(self, path: Path, *, writing: bool) -> Place: ...

    async def snapshot(self) -> str:
        """Call it with the lock held. Raises GitError where there can be none."""

    async def move(self, old: str, new: str) -> None:
        """Go from the snapshot just taken to another, wholly or not at all. Call it with the lock held."""

    async def obstacles(self, old: str, new: str) -> list[str]:
        """The paths that such a move would create, where something that no snapshot holds is in the way."""

    async def launch(self, *, read_only: bool) -> tuple[Path, list[Mount] | None]:
        """The folder to start a command in, and the sandbox's mounts if it is to run in one."""


class Original:
    def __init__(self, project: Project, snapshots: Snapshots) -> None:
        self._project, self._snapshots = project, snapshots
        self.notify: Callable[[str], None] = lambda text: None  # for what the user should know of their folder
        self.lock = FolderLock(project, lambda text: self.notify(text))
        self.git_branch = ""
        self.commits: tuple[str, ...] = ()

    async def recover(self) -> None:
        """Settle a landing that a crash cut off. Taking the lock does that."""
        if any(landings_folder().glob("*")):
            async with self.lock:
                pass

    async def locate(self, path: Path, *, writing: bool) -> Place:
        real = Path(os.path.realpath(path))
        return Place(real, real)

    async def snapshot(self) -> str:
        tree, self.git_branch = await in_thread(lambda: (self._project.snapshot(), self._project.git_branch()))
        return tree

    async def move(self, old: str, new: str) -> None:
        if old != new and (remarks := await in_thread(self._project.move, old, new)):
            self.notify(remarks)

    async def obstacles(self, old: str, new: str) -> list[str]:
        return await in_thread(lambda: landing.obstacles(self._project.root, self._snapshots.changes(old, new)))

    async def launch(self, *, read_only: bool) -> tuple[Path, list[Mount] | None]:
        root = self._project.root
        return self._project.folder, [Mount(root, root)] if read_only and bubblewrap.works() else None


class Pool:
    """Hands out copies. Agents that have only read so far share one for each tree."""

    def __init__(self, project: Project, snapshots: Snapshots) -> None:
        self.project, self.snapshots = project, snapshots
        self._borrowed: asyncio.Task[list[str]] | None = None
        self._shared: dict[str, tuple[asyncio.Task[Copy], set[object]]] = {}
        self._out = 0
        self._starts = Starts()

    async def take(self, base: str, tree: str) -> Copy:
        self._borrowed = self._borrowed or asyncio.create_task(in_thread(self.project.borrowed))
        self._out += 1
        made: list[Copy] = []
        try:
            borrowed = await asyncio.shield(self._borrowed)
            self.snapshots.require(base, tree)
            await in_thread(lambda: made.append(Copy(self.project, self.snapshots, base, tree, borrowed, self._starts)))
        except BaseException:
            self.give_back(*made)
            raise
        return made[0]

    def give_back(self, copy: Copy | None = None) -> None:
        if copy:
            copy.release()
        self._out -= 1
        if not self._out:
            self._borrowed, self._starts = None, Starts()  # the next batch looks again

    async def share(self, tree: str, reader: object) -> Copy:
        if tree not in self._shared:
            self._shared[tree] = asyncio.create_task(self.take(tree, tree)), set()
        making, readers = self._shared[tree]
        readers.add(reader)
        return await asyncio.shield(making)

    def unshare(self, reader: object) -> None:
        for tree, (making, readers) in list(self._shared.items()):
            readers.discard(reader)
            if not readers:
                del self._shared[tree]
                making.add_done_callback(self._give_back_made)

    def _give_back_made(self, making: asyncio.Task[Copy]) -> None:
        if not making.cancelled() and not making.exception():
            self.give_back(making.result())


class Isolated:
    """It is only a tree's name until its first write or command, when it gets a copy of its own."""

    def __init__(self, pool: Pool, tree: str, base: str = "", commits: tuple[str, ...] = ()) -> None:
        """`base` is the tree that its work began from, and `commits` are those that it made in an earlier copy."""
        self._pool, self._tree, self._base, self._root = pool, tree, base or tree, pool.project.root
        self._earlier_commits = self.commits = commits
        self.git_branch = ""
        self._copy: Copy | None = None
        self._taking = asyncio.Lock()
        self.lock = asyncio.Lock()

    async def locate(self, path: Path, *, writing: bool) -> Place:
        copy = await self._own() if writing else self._copy or await self._pool.share(self._tree, self)
        files = copy.checkout.files
        for _ in range(40):  # a link may lead back into the project by its full path
            path = Path(os.path.normpath(path))
            known = self._root / path.relative_to(files) if path.is_relative_to(files) else path
            if not known.is_relative_to(self._root):
                known = Path(os.path.realpath(known))
            inside = known.relative_to(self._root) if known.is_relative_to(self._root) else None
            if inside is None or any(inside.is_relative_to(name) for name in copy.borrowed):
                if writing:
                    raise ToolError(f"{known} is not among the files of your isolated copy, so it cannot be changed.")
                real = Path(os.path.realpath(known))
                return Place(real, real)
            path = Path(os.path.realpath(files / inside))
            if path.is_relative_to(files):
                return Place(self._root / path.relative_to(files), path)
        raise ToolError(f"{path} leads through too many links.")

    async def ignores(self, place: Place) -> bool:
        inside = place.known.relative_to(self._root)
        return ".git" in inside.parts or bool(await in_thread((await self._own()).checkout.ignored, [str(inside)]))

    async def snapshot(self) -> str:
        if self._copy:
            copy = self._copy
            self._tree, made = await in_thread(lambda: (copy.snapshot(), copy.git.commits()))
            self.commits = self._earlier_commits + made
        return self._tree

    async def move(self, old: str, new: str) -> None:
        async with self._taking:
            if self._copy:
                await in_thread(self._copy.move, old, new)
            self._tree = new

    async def obstacles(self, old: str, new: str) -> list[str]:
        if not (copy := self._copy):
            return []
        return await in_thread(lambda: landing.obstacles(copy.checkout.files, self._pool.snapshots.changes(old, new)))

    async def abandoned_work(self) -> frozenset[str]:
        """The paths whose uncommitted work was dropped by moving git's HEAD off the commit that it started at."""
        return await in_thread(self._copy.git.abandoned_work) if self._copy else frozenset()

    async def launch(self, *, read_only: bool) -> tuple[Path, list[Mount] | None]:
        copy, folder = await self._own(), self._pool.project.folder
        make_folders(copy.checkout.files, f"{self._pool.project.subfolder}/")  # git may have removed it once empty
        if not bubblewrap.works():
            return copy.checkout.files / folder.relative_to(self._root), None
        return folder, copy.mounts(read_only=read_only)

    def close(self) -> None:
        self._pool.unshare(self)
        if self._copy:
            self._pool.give_back(self._copy)
            self._copy = None

    async def _own(self) -> Copy:
        async with self._taking:
            try:
                self._copy = self._copy or await self._pool.take(self._base, self._tree)
            except (GitError, OSError) as error:
                raise ToolError(f"Your copy of the files cannot be made: {error}") from None
        return self._copy
