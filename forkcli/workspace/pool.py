"""The copies that isolated workspaces are using."""

import asyncio

from forkcli.threads import in_thread
from forkcli.workspace.child_git import Starts
from forkcli.workspace.copies import Copy
from forkcli.workspace.project import Project
from forkcli.workspace.snapshots import Snapshots


class Pool:
    """Hands out copies. Agents that have only read so far share one for each tree."""

    def __init__(self, project: Project, snapshots: Snapshots) -> None:
        self.project, self.snapshots = project, snapshots
        self._borrowed: asyncio.Task[list[str]] | None = None
        self._shared: dict[str, tuple[asyncio.Task[Copy], set[object]]] = {}
        self._in_use = 0
        self._starts = Starts()

    async def take(self, base: str, tree: str) -> Copy:
        self._borrowed = self._borrowed or asyncio.create_task(in_thread(self.project.borrowed))
        self._in_use += 1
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
        self._in_use -= 1
        if not self._in_use:
            self._borrowed, self._starts = None, Starts()  # the files may change before the next fork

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
