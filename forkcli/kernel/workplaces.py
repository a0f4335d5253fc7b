"""Each agent's view of the machine: its files, their snapshots, and its commands."""

import asyncio
import contextlib
import errno
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

from forkcli.host import rules, sandbox
from forkcli.host.approval import Request
from forkcli.host.git import GitError, in_thread
from forkcli.host.machine import Machine
from forkcli.host.shell import Command, Completed
from forkcli.host.workspace import Isolated, Workspace
from forkcli.protocol.agent import Agent
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import ToolError
from forkcli.protocol.events import ToolOutput
from forkcli.protocol.records import Snapshot, WorkspaceKind
from forkcli.store.journal import Journal
from forkcli.store.kept import Kept


@dataclass(eq=False)
class Running:
    """A command in flight, and the files that other agents have changed meanwhile."""

    owner: Agent
    command: str
    others: set[str] = field(default_factory=set)


@dataclass
class Background:
    command: Command
    task: asyncio.Task[Completed]


class Workplaces:
    def __init__(self, journal: Journal, machine: Machine, kept: Kept) -> None:
        self._journal, self._machine, self._kept = journal, machine, kept
        self._isolated: dict[str, Isolated] = {}
        self._running: set[Running] = set()
        self.background: dict[str, dict[str, Background]] = {}  # by agent, then by name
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

    async def leave(self, agent: Agent) -> None:
        """Stop the agent's background commands and hand back its copy. Its last snapshot holds its files."""
        for job in self.background.pop(agent.id, {}).values():
            job.task.cancel()
            await asyncio.gather(job.task, return_exceptions=True)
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

    async def approve(
        self,
        agent: Agent,
        command: str,
        *,
        kind: WorkspaceKind = "shared",
        network: bool = False,
        lasting: bool = False,
    ) -> None:
        """A command in the sandbox needs no approval, unless it wants the network."""
        if self._machine.approvals.no_commands:
            raise ToolError(self._machine.approvals.no_commands)
        confined = self.confined(agent, kind)
        if confined and await asyncio.to_thread(sandbox.works) and not network:
            return
        root = self._machine.project.root
        if (kind == "isolated" or agent.owner.born.tree) and not sandbox.works() and _names(command, str(root)):
            raise ToolError(f"Here {root} is your parent's folder, not your copy. Use paths relative to your own.")
        title = "Run a command with the network" if confined and sandbox.works() else "Run a command"
        offers = tuple(rules.rules_for_command(command))
        await self._machine.approvals.require(
            Request(agent, "bash", (command,), title, command, offers=offers, lasting=lasting)
        )

    def command(self, agent: Agent, call: str) -> Command:
        return Command(
            lambda: self._kept.new_file("output"),
            lambda text: self._journal.emit(ToolOutput(agent=agent.id, call=call, text=text)),
        )

    async def execute(
        self,
        agent: Agent,
        command: Command,
        line: str,
        *,
        workspace: Workspace | None = None,
        stdin: str = "",
        variables: Mapping[str, str] | None = None,
        timeout: float | None = None,
        network: bool = False,
    ) -> Completed:
        """Run a line that has been approved, in the agent's files or in the workspace given."""
        argv = ["bash", "-c", line]
        folder, mounts = await (workspace or self.of(agent)).launch(read_only=self.read_only(agent))
        if mounts is not None:
            kept = str(self._kept.folder)
            argv = sandbox.wrap(argv, [*mounts, "--ro-bind-try", kept, kept], folder, network=network)
            folder = self._machine.project.root  # on a worker, the other may be there only inside the sandbox
        try:
            return await command.run(argv, folder, {**self._machine.environment, **(variables or {})}, stdin, timeout)
        except ValueError:
            raise ToolError("A command cannot hold a NUL character.") from None
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise
            raise ToolError("The command, or an item or answer given to it, is too long: 128 kB at most.") from None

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
            path for path in paths if path not in running.others and (_names(line, path) or not _names(rivals, path))
        ]
        changed += self.claim(agent, tuple(ours))


def _names(command: str, path: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(path)}(?![\w.-])", command))
