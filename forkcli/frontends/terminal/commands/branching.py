"""The commands that go back in the conversation, and move between its branches."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from forkcli.frontends.terminal.input.picker import Choice
from forkcli.frontends.terminal.screen import figures
from forkcli.frontends.terminal.screen.lines import WARNING, wrap
from forkcli.frontends.terminal.views.show import gist
from forkcli.protocol.errors import BadInputError
from forkcli.protocol.records import Message

if TYPE_CHECKING:
    from forkcli.frontends.terminal.repl import Repl
    from forkcli.runtime.timeline import Restoration


async def rewind(repl: Repl, argument: str) -> None:
    """A prompt that is picked from the list goes back into the editor, to be changed."""
    _require_idle(repl)
    path = repl.chat.session.path(repl.chat.session.main)
    if not path:
        raise BadInputError("There is no message to go back to yet.")
    retyped = ""
    if argument:
        if not argument.isdecimal() or int(argument) > len(path):
            raise BadInputError(f"Give a message number from 0 to {len(path)}.")
        number = int(argument)
    else:
        choices = [
            Choice(f"{n}. {'❯ ' * (each.kind == 'prompt')}{gist(each)}", "edit" if each.kind == "prompt" else each.kind)
            for n, each in enumerate(path, 1)
        ]
        latest = max((index for index, each in enumerate(path) if each.kind == "prompt"), default=0)
        if (index := await repl.pick("Go on from a message, or edit a prompt", choices, latest)) is None:
            return
        number = index + 1
        if path[index].kind == "prompt":
            number, retyped = index, path[index].content[0].get("text", "")
    files = await _with_files(repl, path[number - 1] if number else None)
    if files is not None:
        await repl.chat.rewind(number, files=files)
        repl.editor.put(retyped)


async def switch(repl: Repl, _: str) -> None:
    _require_idle(repl)
    if (tip := await _branch(repl, "Move to a branch")) and (files := await _with_files(repl, tip)) is not None:
        await repl.chat.switch_branch(tip.id, files=files)
        repl.recall(4)


async def merge(repl: Repl, _: str) -> None:
    _require_idle(repl)
    if tip := await _branch(repl, "Merge a branch into this one"):
        repl.doing("Merging")
        repl.tell(await repl.chat.merge_branch(tip.id))


def _require_idle(repl: Repl) -> None:
    if repl.chat.busy or repl.view.moving:
        raise BadInputError("Agents are running. Wait for them, or stop them with Ctrl+C.")


async def _branch(repl: Repl, title: str) -> Message | None:
    session = repl.chat.session
    tips = [tip for tip in repl.chat.branches() if tip is not session.main.head]
    if not tips:
        raise BadInputError("This conversation has no other branch. /rewind makes one.")
    here = {message.id for message in session.path(session.main)}
    choices = []
    for tip in tips:
        own = [message for message in session.back_from(tip) if message.id not in here] or [tip]
        first = next((message for message in reversed(own) if message.kind == "prompt"), own[-1])
        place = f"from {session.numbers[own[-1].id]} · {figures.count(len(own), 'message')}"
        choices.append(Choice(gist(tip) if first is tip else f"{gist(first)[:60]} → {gist(tip)}", place))
    index = await repl.pick(title, choices)
    return None if index is None else tips[index]


async def _with_files(repl: Repl, message: Message | None) -> Restoration | bool | None:
    """What to put back, if the user wants that too; None if they think better of it."""
    plan = await repl.chat.plan_restoration(message)
    if plan is None or not plan.paths:
        return False
    lines = [("Would be put back: ", plan.paths), ("Spared, with your own edits: ", plan.spared)]

    def listing(width: int) -> list[Text]:
        rows = [row for lead, paths in lines if paths for row in wrap(lead + ", ".join(paths), width)]
        return [*rows, *(wrap(plan.warning, width, WARNING) if plan.warning else [])]

    repl.print(listing)
    choices = [Choice("Keep the files as they are now"), Choice(f"Put back {figures.count(len(plan.paths), 'file')}")]
    index = await repl.pick("The files have changed since then", choices)
    return None if index is None else plan if index == 1 else False
