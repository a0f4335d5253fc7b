"""Each agent's view of the machine: its files and their snapshots."""

import contextlib
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from forkcli.machine import Machine
from forkcli.protocol.agent import Agent
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import ToolError
from forkcli.protocol.records import Snapshot, WorkspaceKind
from forkcli.store.journal import Journal
from forkcli.workspace.git import GitError, in_thread
from forkcli.workspace.kinds import Isolated, Workspace


@dataclass(eq=False)
class Running:
    """A command in flight, and the files that other agents have changed meanwhile."""

    owner: Agent
    command: str
    others: set[str] = field(default_factory=set)


class Workplaces:
    def __init__(self, journal: Journal, machine: Machine) -> None:
        self._journal, self._machine = journal, machine
        self._isolated: dict[str, Isolated] = {}
        self._running: set[Running] = set()
        self.no_snapshots = ""  # why, once that is known

    def of(self, agent: Agent) -> Workspace:
        owner = agent.owner
        if not owner.born.tree:
            return self._machine.original
        if owner.id not in self._isolated:
            self._isolated[owner.id] = Isolated(self._machine.pool, owner.tree)
        return self._isolated[owner.id]

    def read_only(self, agent: Agent) -> bool:
        inherited = any(each.born.terms.workspace == "read-only" for each in agent.lineage())
        return inherited or self._machine.approvals.mode == "plan"

    def confined(self, agent: Agent, kind: WorkspaceKind = "shared") -> bool:
        """Whether this agent, or a child of that kind, is kept from changing the user's files."""
        return kind != "shared" or self.read_only(agent) or bool(agent.owner.born.tree)

    def leave(self, agent: Agent) -> None:
        """Hand back the agent's copy. Its last snapshot holds its files."""
        if isolated := self._isolated.pop(agent.id, None):
            isolated.close()

    async def snapshot(self, agent: Agent, message: int | None = None) -> str:
        """Record the agent's files as they are now. Empty where there can be no snapshots."""
        async with (workspace := self.of(agent)).lock:
            return await self.snapshot_locked(agent, workspace, message)

    async def snapshot_locked(self, agent: Agent, workspace: Workspace, message: int | None = None) -> str:
        if self.no_snapshots and workspace is self._machine.original:
            return ""
        try:
            tree = await workspace.snapshot()
            self.record(agent.owner, tree, message)
        except (GitError, OSError) as error:
            if workspace is not self._machine.original:
                raise ToolError(f"Your files cannot be snapshotted: {error}") from None
            self.no_snapshots = str(error) if isinstance(error, GitError) else f"{error.filename}: {error.strerror}."
            self._journal.warn(
                f"{self.no_snapshots} Going on without snapshots, so without isolated children or time travel."
            )
            return ""
        return tree

    def record(self, owner: Agent, tree: str, message: int | None = None, base: str = "") -> None:
        if tree != owner.tree or (base and base != owner.base):
            self._machine.snapshots.pin(self._journal.session.header.id, tree)
            self._journal.emit(Snapshot(agent=owner.id, tree=tree, message=message, base=base))

    def claim(self, agent: Agent, paths: tuple[str, ...]) -> tuple[str, ...]:
        """Note that these changes are this agent's, so that no command in flight is credited with them."""
        for running in self._running:
            if running.owner is agent.owner:
                running.others.update(paths)
        return tuple(map(clean, paths))

    @contextlib.asynccontextmanager
    async def watching(self, agent: Agent, line: str) -> AsyncIterator[list[str]]:
        """Snapshot after a command, and fill the yielded list with the files that it changed.

        Where children share a folder and their commands overlap, that is an inference: a file goes to the first command
        to end, unless only another one names it.
        """
        changed: list[str] = []
        if self.read_only(agent):
            yield changed
            return
        shares = agent is not agent.owner
        async with self.of(agent).lock:  # the prompt's snapshot comes first
            before = await self.snapshot_locked(agent, self.of(agent)) if shares else ""
        self._running.add(running := Running(agent.owner, line))
        try:
            yield changed
            after = await self.snapshot(agent)
            paths = await in_thread(self._machine.snapshots.changed, before, after) if before and after else ()
        finally:
            self._running.remove(running)
        rivals = " ".join(each.command for each in self._running if each.owner is agent.owner)
        ours = [
            path
            for path in paths
            if path not in running.others and (mentions(line, path) or not mentions(rivals, path))
        ]
        changed += self.claim(agent, tuple(ours))


def mentions(command: str, path: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(path)}(?![\w.-])", command))
