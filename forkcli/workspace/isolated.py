"""A private copy of the files, which its agent sees at the project's own paths."""

import asyncio
import os
from dataclasses import replace
from pathlib import Path

from forkcli.protocol.errors import ToolError, WorkspaceError
from forkcli.sandbox.choice import best_sandbox
from forkcli.sandbox.policy import Policy
from forkcli.sandbox.sandbox import Invocation
from forkcli.sandbox.shell import Completed
from forkcli.threads import in_thread
from forkcli.workspace import landing
from forkcli.workspace.copies import Copy
from forkcli.workspace.entries import make_folders
from forkcli.workspace.pool import Pool
from forkcli.workspace.workspace import Place, Workspace


class IsolatedCopy(Workspace):
    """It is only a snapshot's name until its first write or command, when it takes a copy from the pool."""

    isolated = True

    def __init__(self, pool: Pool, tree: str, base: str = "", commits: tuple[str, ...] = ()) -> None:
        """`base` is the tree that its work began from, and `commits` are those that it made in an earlier copy."""
        self._pool, self._tree, self._base, self._root = pool, tree, base or tree, pool.project.root
        self._earlier_commits = self.commits = commits
        self._snapshots = pool.snapshots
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

    async def would_lose(self, place: Place) -> bool:
        inside = place.known.relative_to(self._root)
        return ".git" in inside.parts or bool(await in_thread((await self._own()).checkout.ignored, [str(inside)]))

    async def snapshot(self) -> str:
        if self._copy:
            copy = self._copy
            self._tree, made = await in_thread(lambda: (copy.snapshot(), copy.git.commits()))
            self.commits = self._earlier_commits + made
        return self._tree

    async def land(self, old: str, new: str) -> None:
        async with self._taking:
            if self._copy:
                await in_thread(self._copy.move, old, new)
            self._tree = new

    async def obstacles(self, old: str, new: str) -> list[str]:
        if not (copy := self._copy):
            return []
        return await in_thread(lambda: landing.obstacles(copy.checkout.files, self._snapshots.changes(old, new)))

    async def abandoned_work(self) -> frozenset[str]:
        return await in_thread(self._copy.git.abandoned_work) if self._copy else frozenset()

    async def run(self, invocation: Invocation, policy: Policy, *, read_only: bool) -> Completed:
        copy, project, sandbox = await self._own(), self._pool.project, best_sandbox()
        make_folders(copy.checkout.files, f"{project.subfolder}/")  # git may have removed it once empty
        if not sandbox.remaps_paths:
            policy = replace(policy, folder=copy.checkout.files / project.subfolder)
        history = await in_thread(project.history_folders)
        return await sandbox.run(invocation, policy.including(copy.mounts(read_only=read_only), history))

    def close(self) -> None:
        self._pool.unshare(self)
        if self._copy:
            self._pool.give_back(self._copy)
            self._copy = None

    async def _own(self) -> Copy:
        async with self._taking:
            try:
                self._copy = self._copy or await self._pool.take(self._base, self._tree)
            except (WorkspaceError, OSError) as error:
                raise ToolError(f"Your copy of the files cannot be made: {error}") from None
        return self._copy
