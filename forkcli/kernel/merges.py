"""Three-way merges between the files of a parent and those of its isolated children."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from forkcli.approval import rules
from forkcli.approval.queue import Request
from forkcli.kernel.workplaces import Workplaces
from forkcli.machine import Machine
from forkcli.protocol.agent import Agent
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import ToolError
from forkcli.store.journal import Journal
from forkcli.store.kept import Kept
from forkcli.workspace.git import GitError, in_thread

Conflicts = dict[Agent, tuple[str, ...]]
_TRIES = 3
_SHOWN_PATCH = 20_000


class Merges:
    def __init__(self, journal: Journal, machine: Machine, workplaces: Workplaces, kept: Kept) -> None:
        self._journal, self._machine, self._places, self._kept = journal, machine, workplaces, kept
        self._snapshots = machine.snapshots
        self._approved: set[tuple[str, str]] = set()  # batches, by parent and call

    async def changes(self, child: Agent) -> tuple[str, ...]:
        return tuple(map(clean, await in_thread(self._snapshots.changed, *child.last_change)))

    def needs_approval(self, parent: Agent, paths: Sequence[str] = ()) -> bool:
        """For these paths, or by default for any edit in the project's folder."""
        return not parent.owner.born.tree and not self._machine.approvals.is_allowed(self._request(parent, paths))

    async def merge(
        self, parent: Agent, children: Sequence[Agent], check: Callable[[str], Awaitable[None]]
    ) -> Conflicts:
        """Bring in all the children that merge cleanly, or, if `check` or the user refuses, none."""
        if self._places.read_only(parent):
            raise ToolError("Its parent may not change files.")
        self._snapshots.require(*(tree for child in children for tree in (child.base, child.tree)))
        paths = [path for child in children for path in await self.changes(child)]
        if children[0].born.terms.check_merged or self.needs_approval(parent, paths):
            ours = await self._current(parent)
            combined, _ = await in_thread(self._combine, ours, children)
            if combined != ours:
                await check(combined)
                await self._approve(parent, children, ours, combined)
        conflicts = await self._apply(parent, children)
        for child in children:
            if child not in conflicts:
                self._places.record(child, child.tree, base=child.tree)
        return conflicts

    async def _apply(self, parent: Agent, children: Sequence[Agent]) -> Conflicts:
        async with (workspace := self._places.of(parent)).lock:  # so two merges never run at once
            for tries_left in reversed(range(_TRIES)):
                ours = await workspace.snapshot()
                combined, conflicts = await in_thread(self._combine, ours, children)
                try:
                    await workspace.move(ours, combined)
                    break
                except GitError:  # a file changed since the snapshot, and git would not overwrite it
                    if not tries_left:
                        raise
            self._places.record(parent.owner, combined)
        self._places.claim(parent, await in_thread(self._snapshots.changed, ours, combined))
        return conflicts

    def _combine(self, tree: str, children: Sequence[Agent]) -> tuple[str, Conflicts]:
        conflicts: Conflicts = {}
        for child in sorted(children, key=lambda each: each.last.time):
            merged = self._snapshots.merge(child.base, tree, child.tree)
            if merged.conflicts:
                conflicts[child] = merged.conflicts
            else:
                tree = merged.tree
        return tree, conflicts

    async def _approve(self, parent: Agent, children: Sequence[Agent], ours: str, combined: str) -> None:
        batch = (parent.id, children[0].born.call)
        paths = await in_thread(self._snapshots.changed, ours, combined)
        if self.needs_approval(parent, paths) and not (
            batch in self._approved and self._request(parent, paths).routine
        ):
            diff = clean(await in_thread(self._snapshots.diff, ours, combined))
            names = ", ".join(child.id for child in children[:8]) + ", …" * (len(children) > 8)
            await self._machine.approvals.require(self._request(parent, paths, f"Merge the changes of {names}", diff))
            self._approved.add(batch)

    def _request(self, parent: Agent, paths: Sequence[str], title: str = "", diff: str = "") -> Request:
        names = tuple(rules.name_of(self._machine.project.root / path, self._machine.folder) for path in paths)
        routine = all(map(rules.is_routine, names))
        offers = ("edit_file",) * routine
        return Request(parent, "merge", names or ("**",), title, diff, is_diff=True, offers=offers, routine=routine)

    async def rebase(self, child: Agent) -> str:
        """Put the child's unmerged changes on its parent's files. Returns what to tell it of those that conflict."""
        assert child.parent
        self._snapshots.require(child.base, child.tree)
        theirs, before = await self._current(child.parent), child.tree
        merged = await in_thread(self._snapshots.merge, child.base, theirs, before)
        tree, notice = merged.tree, ""
        if merged.conflicts:
            tree = await in_thread(self._snapshots.restore, tree, merged.conflicts, theirs)
            patch = clean(await in_thread(self._snapshots.diff, child.base, before, merged.conflicts))
            notice = clean(
                f"You now have your parent's latest files. Your changes to {', '.join(merged.conflicts)} conflicted "
                "with them and are not applied; your other changes are. Read those files again and redo this:\n\n"
            ) + self._kept.shorten(patch, "conflict", _SHOWN_PATCH)
        async with (workspace := self._places.of(child)).lock:
            await workspace.move(before, tree)
        self._places.record(child, tree, base=theirs)
        return notice

    async def keep_patch(self, child: Agent) -> Path:
        patch = await in_thread(self._snapshots.diff, child.base, child.tree, binary=True)
        (path := self._kept.new_file(f"patch-{child.id}")).write_text(patch, "utf-8", "surrogateescape")
        return path

    async def _current(self, parent: Agent) -> str:
        if not (tree := await self._places.snapshot(parent)):
            raise ToolError(self._places.no_snapshots)
        return tree
