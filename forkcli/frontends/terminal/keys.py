"""What each key does in the REPL, beyond editing text."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from prompt_toolkit.filters import Condition, FilterOrBool, has_focus, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyBindingsBase, KeyPressEvent, merge_key_bindings
from prompt_toolkit.keys import Keys

from forkcli.frontends.terminal.commands import slash
from forkcli.frontends.terminal.screen.keyboard import lone_key

if TYPE_CHECKING:
    from forkcli.frontends.terminal.repl import Repl

TWICE_SECONDS = 0.8
PAGE = 10


def bindings(repl: Repl) -> KeyBindingsBase:
    # Where two have the same key, the later one wins.
    return merge_key_bindings([repl.editor.bindings(), _Keys(repl).bindings, repl.questions.bindings()])


class _Keys:
    def __init__(self, repl: Repl) -> None:
        self._repl = repl
        self._escaped_at = float("-inf")
        self._leaving = False
        self.bindings = KeyBindings()
        draft = repl.editor.draft
        drafting = has_focus(draft)
        empty = drafting & Condition(lambda: not draft.text)
        picking = Condition(lambda: repl.picker is not None)
        selecting = drafting & Condition(lambda: repl.selection.agent is not None)

        self.bindings.add(Keys.Any, filter=drafting)(self._type)
        self.bindings.add("escape", filter=lone_key & ~is_searching, eager=True)(lambda _: self._escape())
        self._bind("c-c", self._interrupt, ~is_searching)
        self._bind("c-d", lambda: repl.screen.close(), empty)
        self._bind("c-l", lambda: repl.screen.clear())
        self._bind("c-z", lambda: repl.start(repl.screen.suspend()))
        self._bind("c-o", lambda: repl.start(repl.page(repl.selection.agent or repl.chat.session.main)), drafting)
        self._bind("c-g", lambda: repl.start(self._edit_outside()), drafting)
        self.bindings.add("c-x", "c-e", filter=drafting)(lambda _: repl.start(self._edit_outside()))
        self._bind("s-tab", repl.mode_switch.turn, drafting & Condition(lambda: draft.complete_state is None))
        self._bind("tab", repl.questions.focus, drafting & Condition(lambda: repl.questions.open))

        self._bind("c-t", lambda: self._select(1), drafting)
        self._bind("down", lambda: self._select(1), empty | selecting)
        self._bind("up", lambda: self._select(-1), selecting)
        self._bind("pagedown", lambda: self._select(PAGE), selecting)
        self._bind("pageup", lambda: self._select(-PAGE), selecting)
        self._bind("enter", lambda: self._command("open"), selecting)
        self._bind("x", lambda: self._command("kill"), selecting)
        self._bind("t", self._tell, selecting)

        for key, step in (("up", -1), ("c-p", -1), ("down", 1), ("c-n", 1), ("pageup", -PAGE), ("pagedown", PAGE)):
            self._bind(key, self._mover(step), picking)
        self._bind("enter", lambda: repl.picker.finish(True) if repl.picker else None, picking)

    def _bind(self, key: str, action: Callable[[], object], when: FilterOrBool = True) -> None:
        def handle(_: KeyPressEvent) -> None:
            self._leaving, self._repl.flash = bool(self._repl.flash), ""
            action()

        self.bindings.add(key, filter=when)(handle)

    def _mover(self, step: int) -> Callable[[], None]:
        return lambda: self._repl.picker.move(step) if self._repl.picker else None

    def _type(self, event: KeyPressEvent) -> None:
        repl = self._repl
        repl.selection.agent, repl.flash = None, ""
        if event.data.isprintable() or not isinstance(event.key_sequence[0].key, Keys):
            event.current_buffer.insert_text(event.data * event.arg)

    def _escape(self) -> None:
        repl = self._repl
        again, self._escaped_at = time.monotonic() - self._escaped_at < TWICE_SECONDS, float("-inf")
        if self._back_out():
            return
        if repl.chat.busy:
            repl.chat.interrupt()
        elif again and not repl.editor.draft.text:
            slash.run(repl, "/rewind")
        else:
            self._escaped_at = time.monotonic()

    def _back_out(self) -> bool:
        """Leave whatever is open in front of the conversation. False if nothing is."""
        repl = self._repl
        if repl.picker:
            repl.picker.finish(False)
        elif repl.editor.draft.complete_state:
            repl.editor.draft.cancel_completion()
        elif repl.questions.focused:
            repl.questions.wait_again()
        elif repl.selection.agent:
            repl.selection.agent = None
        else:
            return any([job.cancel() for job, doing in repl.jobs.items() if doing])  # noqa: C419 (all, not the first)
        return True

    def _interrupt(self) -> None:
        repl = self._repl
        backed_out = self._back_out()
        if any(agent.live for agent in repl.chat.session.agents.values()):
            repl.chat.interrupt(everything=True)
        elif repl.editor.draft.text:
            repl.editor.draft.reset(append_to_history=True)
        elif self._leaving:
            repl.screen.close()
        elif not backed_out:
            repl.flash = "Press Ctrl+C again to leave."

    def _select(self, step: int) -> None:
        self._repl.selection.move(self._repl.view, step)

    def _command(self, name: str) -> None:
        if agent := self._repl.selection.agent:
            slash.run(self._repl, f"/{name} {agent.id}")

    def _tell(self) -> None:
        if agent := self._repl.selection.agent:
            self._repl.selection.agent = None
            self._repl.editor.put(f"/tell {agent.id} ")

    async def _edit_outside(self) -> None:
        async with self._repl.screen.away():
            await self._repl.editor.draft.open_in_editor()
        self._repl.questions.wait_again()
