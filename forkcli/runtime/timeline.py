"""The branches of `main` within one session: going to one, and merging one in."""

from forkcli.approval.queue import Request
from forkcli.kernel.kernel import Kernel
from forkcli.protocol import setups, wording
from forkcli.protocol.agent import Agent
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import BadInputError, ForkagentError
from forkcli.protocol.operations import Restoration
from forkcli.protocol.records import MAIN, PROGRAM, USER, Message, Rewind
from forkcli.threads import in_thread, to_the_end
from forkcli.workspace import merging
from forkcli.workspace.merging import Patch


async def plan_restoration(kernel: Kernel, head: Message | None) -> Restoration | None:
    """To the files as they were at a message, with the user's own edits since then kept. None without snapshots."""
    session, snapshots = kernel.journal.session, kernel.machine.snapshots
    main, moment = session.main, head.id if head else next(iter(session.snapshots), 0)
    ours = await kernel.workspaces.snapshot(main, main.head.id if main.head else None)
    if not ours or not snapshots.has(then := session.snapshots.get(moment, "")):
        return None
    since = session.file_changes[session.changes_before[moment] :]
    by_hand = [Patch(each.before, each.after) for each in since if each.owner == MAIN and each.by == USER]
    tree, spared = await merging.go_back(kernel.workspaces.of(main), snapshots, ours, then, by_hand)
    paths = await in_thread(snapshots.changed, ours, tree)
    warning = wording.branch_switch(session.git_branches[moment], main.git_branch)
    return Restoration(ours, tree, tuple(map(clean, paths)), tuple(map(clean, spared)), warning)


async def go_to(kernel: Kernel, head: Message | None, files: Restoration | None, *, picked: bool = False) -> None:
    """Go on from another message. The files of the branch that is left are snapshotted first, so nothing is lost."""
    journal, main = kernel.journal, kernel.journal.session.main
    session = journal.session
    kernel.tool_runner.close(main)
    await kernel.workspaces.snapshot(main, main.head.id if main.head else None)
    if files:
        kernel.machine.snapshots.require(files.before, files.after)
        await _land(kernel, PROGRAM, Patch(files.before, files.after, shown=True), "The files were not put back")
    journal.emit(Rewind(agent=MAIN, head=head.id if head else None))
    tell_of_import(kernel)
    if head and head.agent != MAIN:
        kernel.mailboxes.notify(main, wording.PICKED)
    if head and not picked and session.snapshots.get(head.id, main.tree) != main.tree:
        kept = "their own edits" if files else "the files"
        kernel.mailboxes.notify(
            main, f"The user went back to this point and kept {kept}, so files may differ from what you saw."
        )


async def merge(kernel: Kernel, tip: Message) -> str:
    """Bring a branch's file changes and its conclusion into the current one. Returns what was done."""
    session = kernel.journal.session
    ours = {message.id for message in session.back_from(session.main.head)}
    branch = [message for message in session.back_from(tip) if message.id not in ours][::-1]
    if not branch:
        raise BadInputError("That message is on the current branch, so there is nothing to merge.")
    base, theirs = (session.snapshots.get(message.id, "") for message in (branch[0], tip))
    changed: tuple[str, ...] = ()
    if base and theirs and base != theirs:
        theirs = await in_thread(_without_deletions_by_hand, kernel, base, theirs)
        changed = await bring_in(kernel, MAIN, Patch(base, theirs), session.git_branches[tip.id], "Nothing was merged")
    asked = "\n".join(message.text for message in branch if message.kind in ("prompt", "task"))
    concluded = next((message.text for message in reversed(branch) if message.kind == "reply" and message.text), "")
    files = clean(
        f"Its changes to {', '.join(changed)} are merged." if changed else "It brings no change to the files."
    )
    told = f"The user merged in another branch of this conversation. {files}"
    kernel.mailboxes.notify(session.main, f"{told}\n\nIt was asked:\n{asked}\n\nIt concluded:\n{concluded}")
    return f"The branch's conclusion goes to the model with your next prompt. {files}"


def _without_deletions_by_hand(kernel: Kernel, base: str, theirs: str) -> str:
    """A file that a deny rule took out of the snapshots looks as if the user had deleted it, but is still on disk."""
    snapshots = kernel.machine.snapshots
    snapshots.require(base, theirs)
    if not (gone := {change.path for change in snapshots.changes(base, theirs) if change.new is None}):
        return theirs
    steps = [each for each in kernel.journal.session.file_changes if each.owner == MAIN and each.by == USER]
    known = (each for each in steps if snapshots.has(each.before) and snapshots.has(each.after))
    by_hand = {change.path for each in known for change in snapshots.changes(each.before, each.after) if not change.new}
    return snapshots.restore(theirs, gone & by_hand, base)


async def merge_child(kernel: Kernel, child: Agent) -> str:
    """Bring a child's unmerged changes into `main`'s files. Returns what was done."""
    main = kernel.journal.session.main
    if not (child.parent and child.start.tree):
        raise BadInputError(f"Agent {child.id} did not run isolated, so its changes are already in its parent's files.")
    if child.live or not child.unmerged:
        raise BadInputError(f"Child {child.id} {'is still running' if child.live else 'has no unmerged changes'}.")
    changed = await bring_in(kernel, child.id, Patch(child.base, child.tree), child.git_branch, "Nothing was merged")
    kernel.workspaces.record(child, child.tree, base=child.tree)
    files = clean(", ".join(changed)) or "no file"
    kernel.mailboxes.notify(main, f"The user merged the changes of child {child.id}, which changed {files}.")
    return f"Merged child {child.id}: {files}."


async def diff(kernel: Kernel, child: Agent | None) -> str:
    session, snapshots = kernel.journal.session, kernel.machine.snapshots
    if child and child.parent and not child.start.tree:  # its steps are among the others' in the folder that it shares
        steps = [(each.before, each.after) for each in session.file_changes if each.by == child.id]
    elif child and child.parent:
        steps = [child.last_change]
    else:
        current = await kernel.workspaces.current(session.main)
        steps = [(session.main.base or next(iter(session.snapshots.values()), current), current)]
    snapshots.require(*(tree for step in steps for tree in step))
    return clean("".join([await in_thread(snapshots.diff, *step) for step in steps]))


async def bring_in(kernel: Kernel, author: str, patch: Patch, git_branch: str, failure: str) -> tuple[str, ...]:
    """Land a patch that the user asked for, which was made on that git branch. Returns the paths that changed."""
    main, snapshots = kernel.journal.session.main, kernel.machine.snapshots
    snapshots.require(patch.base, patch.tree)
    current = await kernel.workspaces.current(main)
    denial = await kernel.completion.merges.review.denial(patch)
    if warning := f"{wording.branch_switch(git_branch, main.git_branch)} {denial and f'{denial}.'}".strip():
        await kernel.machine.approvals.require(Request(main, "branch", (), "Merge all the same", warning=warning))
    return await in_thread(snapshots.changed, current, await _land(kernel, author, patch, failure))


async def _land(kernel: Kernel, author: str, patch: Patch, failure: str) -> str:
    [result] = await to_the_end(kernel.workspaces.land(kernel.journal.session.main, [(author, patch)]))
    if result.conflicts:
        raise ForkagentError(clean(f"{failure}: {result.explanation}"))
    return result.tree


def tell_of_import(kernel: Kernel) -> None:
    """Once on each path that holds imported messages, which alone are saved under the blank setup."""
    session = kernel.journal.session
    if any(mail.tells_of_import for mail in session.main.inbox):
        return
    for message in session.back_from(session.main.head):
        if message.setup == setups.BLANK.id:
            kernel.mailboxes.notify(session.main, wording.IMPORTED, tells_of_import=True)
        if message.setup == setups.BLANK.id or message.tells_of_import:
            return
