"""The branches of `main` within one session: going to one, and merging one in."""

from forkcli.kernel.kernel import Kernel
from forkcli.protocol import setups, wording
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import BadInputError, ForkagentError
from forkcli.protocol.records import MAIN, Message, Rewind
from forkcli.protocol.session import Session
from forkcli.store.branch import messages_up_to
from forkcli.workspace.git import in_thread


def tips(session: Session) -> list[Message]:
    own = [message for message in session.messages.values() if message.agent == MAIN and message.kind != "handover"]
    parents = {message.parent for message in own}
    return [message for message in own if message.id not in parents]


def numbered(session: Session, number: int) -> Message | None:
    kept = messages_up_to(session, session.main, number)
    return kept[-1] if kept else None


async def go_to(kernel: Kernel, head: Message | None, *, files: bool) -> None:
    """Go on from another message. The files of the branch that is left are snapshotted first, so nothing is lost."""
    journal, main = kernel.journal, kernel.journal.session.main
    session = journal.session
    kernel.rounds.close(main)
    left = await kernel.workplaces.snapshot(main, main.head.id if main.head else None)
    if files:
        first = next(iter(session.snapshots.values()), "")
        await _move(kernel, left, session.snapshots.get(head.id, "") if head else first)
    journal.emit(Rewind(agent=MAIN, head=head.id if head else None))
    tell_of_import(kernel)
    if not files and head and session.snapshots.get(head.id, left) != left:
        kernel.post.notify(
            main, "The user went back to this point and kept the files, so they may differ from what you saw."
        )


async def merge(kernel: Kernel, tip: Message) -> str:
    """Bring a branch's file changes and its conclusion into the current one. Returns what was done."""
    session, snapshots = kernel.journal.session, kernel.machine.snapshots
    ours = {message.id for message in session.back_from(session.main.head)}
    branch = [message for message in session.back_from(tip) if message.id not in ours][::-1]
    if not branch:
        raise BadInputError("That message is on the current branch, so there is nothing to merge.")
    base, theirs = (session.snapshots.get(message.id, "") for message in (branch[0], tip))
    changed: tuple[str, ...] = ()
    if base and theirs and base != theirs:
        snapshots.require(base, theirs)
        current = await _files_now(kernel)
        merged = await in_thread(snapshots.merge, base, current, theirs)
        if merged.conflicts:
            raise ForkagentError(clean(f"Nothing was merged: both branches changed {', '.join(merged.conflicts)}."))
        await _move(kernel, current, merged.tree)
        changed = await in_thread(snapshots.changed, current, merged.tree)
    asked = "\n".join(message.text for message in branch if message.kind == "prompt")
    concluded = next((message.text for message in reversed(branch) if message.kind == "reply" and message.text), "")
    files = clean(
        f"Its changes to {', '.join(changed)} are merged." if changed else "It brings no change to the files."
    )
    told = f"The user merged in another branch of this conversation. {files}"
    kernel.post.notify(session.main, f"{told}\n\nIt was asked:\n{asked}\n\nIt concluded:\n{concluded}")
    return f"The branch's conclusion goes to the model with your next prompt. {files}"


async def diff(kernel: Kernel) -> str:
    session, snapshots = kernel.journal.session, kernel.machine.snapshots
    current = await _files_now(kernel)
    first = session.main.base or next(iter(session.snapshots.values()), current)
    snapshots.require(first)
    return clean(await in_thread(snapshots.diff, first, current))


async def _files_now(kernel: Kernel) -> str:
    if not (tree := await kernel.workplaces.snapshot(kernel.journal.session.main)):
        raise ForkagentError(f"There are no snapshots of the files: {kernel.workplaces.no_snapshots}")
    return tree


async def _move(kernel: Kernel, old: str, new: str) -> None:
    main = kernel.journal.session.main
    kernel.machine.snapshots.require(old, new)
    async with (workspace := kernel.workplaces.of(main)).lock:
        await workspace.move(old, new)
    kernel.workplaces.record(main, new)


def tell_of_import(kernel: Kernel) -> None:
    """Once on each path that holds imported messages, which alone are saved under the blank setup."""
    session = kernel.journal.session
    if any(mail.text == wording.IMPORTED for mail in session.main.inbox):
        return
    for message in session.back_from(session.main.head):
        if message.setup == setups.BLANK.id:
            kernel.post.notify(session.main, wording.IMPORTED)
        if message.setup == setups.BLANK.id or (message.kind == "notice" and wording.IMPORTED in message.text):
            return
