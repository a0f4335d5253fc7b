"""A child's files from birth to end: its starting tree, its check, and its merge into its parent's."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from msgspec.structs import replace

from forkcli.kernel import templates
from forkcli.kernel.commands import Commands
from forkcli.kernel.merges import Merges
from forkcli.kernel.table import Table
from forkcli.kernel.workplaces import Workplaces
from forkcli.machine import Machine
from forkcli.protocol.agent import Agent
from forkcli.protocol.blocks import clean, text_block
from forkcli.protocol.errors import ToolError
from forkcli.protocol.records import Status, Terms, Verdict, now
from forkcli.sandbox import bubblewrap
from forkcli.sandbox.shell import Completed
from forkcli.store.journal import Journal
from forkcli.store.kept import Kept
from forkcli.workspace.git import GitError
from forkcli.workspace.kinds import Isolated, Workspace

MOST_REWORKS = 2
COMMAND_SECONDS = 1800.0
_REPORTED_OUTPUT = 1500
_NOT_ENFORCED = (
    "bubblewrap does not work here, so nothing confines the commands of read-only and isolated agents. "
    "Each needs approval, and could reach any file."
)


class Site:
    def __init__(
        self, journal: Journal, table: Table, machine: Machine, workplaces: Workplaces, commands: Commands, kept: Kept
    ) -> None:
        self._journal, self._table, self._machine, self._places = journal, table, machine, workplaces
        self._commands = commands
        self.merges = Merges(journal, machine, workplaces, kept)
        self._warned = False

    async def prepare(self, parent: Agent, terms: Terms, brood: Sequence[Agent]) -> str:
        """Approve a batch's commands before any child is paid for. Returns the tree that isolated ones start from."""
        if terms.workspace != "shared":
            await self.warn_if_unconfined()
        commands = [terms.check, terms.check_merged, *(stage[1:] for stage in terms.stages if stage.startswith("!"))]
        for command in filter(None, commands):
            await self._commands.approve(parent, command, kind=terms.workspace, lasting=True)
        if terms.workspace != "isolated":
            return ""
        tree = brood[0].born.tree if brood else await self._places.snapshot(parent)
        if not tree:
            raise ToolError(f"There can be no isolated children here: {self._places.no_snapshots}")
        return tree

    async def warn_if_unconfined(self) -> None:
        if not await asyncio.to_thread(bubblewrap.works) and not self._warned:
            self._warned = True
            self._journal.warn(_NOT_ENFORCED)

    def describe(self, child: Agent) -> str:
        """What a child should know of its terms."""
        terms = child.born.terms
        said = {
            "shared": "",
            "read-only": "You may read files, but not change them.",
            "isolated": "You work in a private copy of the files, at the same paths. It is merged when you end.",
        }[terms.workspace]
        if (told := self._journal.session.header.folder) != str(self._machine.folder):  # on a worker
            said = f"{said} Here the project is not at {told}, so use relative paths in commands.".strip()
        return f"{said} When you end, this must pass: `{terms.check}`".strip() if terms.check else said

    @contextlib.asynccontextmanager
    async def occupied_by(self, agent: Agent) -> AsyncIterator[None]:
        """An agent's whole run. `main` keeps its place between prompts, and with it its background commands."""
        if agent.parent is None:
            # Taken while the model reads the prompt. Tools wait for it on the workspace's lock.
            prompt = agent.head.id if agent.head and agent.head.kind == "prompt" else None
            snapshot = asyncio.create_task(self._places.snapshot(agent, prompt))
            try:
                yield
            finally:
                await asyncio.gather(snapshot, return_exceptions=True)
            return
        try:
            yield
        finally:
            try:
                await self._table.stop_descendants(agent)  # some may be at work in its copy
            finally:
                await self._commands.stop_background(agent)
                self._places.leave(agent)

    async def catch_up(self, agent: Agent) -> None:
        """Bring a revived isolated child onto its parent's files as they are now."""
        if agent.parent and agent.born.tree and agent.stages_begun and (notice := await self.merges.rebase(agent)):
            self._journal.say(agent, "notice", [text_block(notice)])

    async def run_for(
        self,
        agent: Agent,
        shown: str,
        line: str,
        stdin: str,
        variables: dict[str, str],
        workspace: Workspace | None = None,
    ) -> Completed:
        """Run one of a batch's commands. It was approved as `shown`, and is asked about again after a resume."""
        await self._commands.approve(agent, shown, kind="isolated" if workspace else "shared", lasting=True)
        if agent.born.item is not None:
            variables = variables | {"FORKAGENT_ITEM": templates.item_text(agent.born.item)}
        self._table.mark_running(agent)
        await self._journal.commit()
        command = self._commands.command(agent, "")
        return await self._commands.execute(
            agent, command, line, workspace=workspace, stdin=stdin, variables=variables, timeout=COMMAND_SECONDS
        )

    async def run_stage(self, agent: Agent, shown: str, line: str, stdin: str, variables: dict[str, str]) -> Completed:
        async with self._places.watching(agent, line):
            return await self.run_for(agent, shown, line, stdin, variables)

    async def conclude(self, agent: Agent) -> Status | None:
        """The status of an agent that has said its last word, or None if its check has sent it back to work."""
        status, terms = Status(agent=agent.id, status="done"), agent.born.terms
        if agent.born.tree:
            await self._places.snapshot(agent)  # before the check, whose leavings are not the child's work
            status = replace(status, files=await self.merges.changes(agent))
        if terms.check:
            done = await self.run_for(agent, terms.check, terms.check, self._journal.session.answer(agent), {})
            status = replace(status, check=self._verdict(done, isolated=bool(agent.owner.born.tree)))
            if done.code and not terms.race and agent.reworks < MOST_REWORKS:
                await self._discard_leavings(agent)
                said = f"The check `{terms.check}` {done.ending}. Mend that, then report again.\n\n{done.output}"
                self._journal.say(agent, "rework", [text_block(said.strip())])
                return None
            if done.code:
                return _ended(status, f"The check `{terms.check}` {done.ending}.")
        if agent.parent is None:  # a hand fork never merges by itself
            return _ended(status)
        if terms.race:
            rivals = [
                each for each in self._journal.session.broods[agent.parent.id, agent.born.call] if each is not agent
            ]
            self._table.stop(
                (each for rival in rivals for each in rival.subtree()), "killed", f"{agent.id} won the race."
            )
        if agent.unmerged and not self._merged_as_batch(agent):
            return (await self._merge(agent.parent, {agent: status}))[agent]
        return _ended(status)

    async def merge_batch(self, parent: Agent, brood: Sequence[Agent]) -> None:
        """Merge the children that were held back, to be checked or approved together."""
        if held := {child: child.last for child in brood if child.status == "done" and child.unmerged}:
            for status in (await self._merge(parent, held)).values():
                if status.status != "done":
                    self._journal.emit(status)

    def _merged_as_batch(self, child: Agent) -> bool:
        parent, terms = child.parent, child.born.terms
        assert parent
        awaited = not terms.background and (child.born.call in parent.started_calls or parent.order is not None)
        return awaited and (bool(terms.check_merged) or self.merges.needs_approval(parent))

    async def _merge(self, parent: Agent, statuses: dict[Agent, Status]) -> dict[Agent, Status]:
        first = next(iter(statuses))
        verdicts: list[Verdict] = []

        async def check_merged(tree: str) -> None:
            if command := first.born.terms.check_merged:
                with contextlib.closing(Isolated(self._machine.pool, tree)) as combined:
                    done = await self.run_for(parent, command, command, "", {}, combined)
                if done.code:
                    verdicts.append(self._verdict(done, isolated=True))
                    raise ToolError(f"With all the children's changes together, `{command}` {done.ending}.")

        try:
            conflicts = await self.merges.merge(parent, list(statuses), check_merged)
        except (ToolError, GitError) as error:
            reason = f"{error} Nothing was merged."
            return {
                c: _ended(replace(s, check=verdicts[0] if verdicts else s.check), reason) for c, s in statuses.items()
            }
        for child, paths in conflicts.items():
            reason = (
                "Its changes conflict with yours, so none was applied. "
                f"Its patch is {await self.merges.keep_patch(child)}. Send it a message to revive it on your files."
            )
            statuses[child] = _ended(replace(statuses[child], conflicts=tuple(map(clean, paths))), reason)
        return {child: replace(status, time=now()) for child, status in statuses.items()}

    async def _discard_leavings(self, agent: Agent) -> None:
        if agent.born.tree:
            async with (workspace := self._places.of(agent)).lock:
                await workspace.move(await workspace.snapshot(), agent.tree)

    def _verdict(self, done: Completed, *, isolated: bool) -> Verdict:
        if done.code:
            return Verdict("failed", done.output[-_REPORTED_OUTPUT:])
        if isolated and not bubblewrap.works() and self._machine.project.has_editable_install():
            return Verdict("unverified", "It passed, but an editable install may have made it test the parent's code.")
        return Verdict("passed")


def _ended(status: Status, failure: str = "") -> Status:
    return replace(status, status="failed" if failure else "done", reason=failure, time=now())
