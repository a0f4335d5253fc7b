"""What each key does in the REPL, beyond editing text."""

import asyncio
import time
from collections.abc import Callable

from prompt_toolkit.filters import Condition, FilterOrBool, has_focus, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyBindingsBase, KeyPressEvent, merge_key_bindings
from prompt_toolkit.keys import Keys

from forkcli.frontends.terminal.chat_window import ChatWindow
from forkcli.frontends.terminal.commands import slash
from forkcli.frontends.terminal.screen import clipboard
from forkcli.frontends.terminal.screen.keyboard import lone_key
from forkcli.protocol import operations as ops

TWICE_SECONDS = 0.8
PAGE = 10


def bindings(window: ChatWindow) -> KeyBindingsBase:
    # Where two have the same key, the later one wins.
    return merge_key_bindings([window.editor.bindings(), _Keys(window).bindings, window.questions.bindings()])


class _Keys:
    def __init__(self, window: ChatWindow) -> None:
        self._window = window
        self._escaped_at = float("-inf")
        self._leaving = False
        self.bindings = KeyBindings()
        draft = window.editor.draft
        drafting = has_focus(draft)
        empty = drafting & Condition(lambda: not draft.text)
        picking = Condition(lambda: window.picker is not None)
        selecting = drafting & Condition(lambda: window.selection.agent is not None)

        self.bindings.add(Keys.Any, filter=drafting)(self._type)
        self.bindings.add("escape", filter=lone_key & ~is_searching, eager=True)(lambda _: self._escape())
        self._bind("c-c", self._interrupt, ~is_searching)
        self._bind("c-d", lambda: window.screen.close(), empty)
        self._bind("c-l", lambda: window.screen.clear())
        self._bind("c-z", lambda: window.start(window.screen.suspend()))
        self._bind(
            "c-o", lambda: window.start(window.page(window.selection.agent or window.client.session.main)), drafting
        )
        self._bind("c-g", lambda: window.start(self._edit_outside()), drafting)
        self.bindings.add("c-x", "c-e", filter=drafting)(lambda _: window.start(self._edit_outside()))
        self._bind("c-v", lambda: window.start(self._paste_image()), drafting)
        self._bind("s-tab", window.mode_switch.turn, drafting & Condition(lambda: draft.complete_state is None))
        self._bind("tab", window.questions.focus, drafting & Condition(lambda: window.questions.open))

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
        self._bind("enter", lambda: window.picker.finish(True) if window.picker else None, picking)

    def _bind(self, key: str, action: Callable[[], object], when: FilterOrBool = True) -> None:
        def handle(_: KeyPressEvent) -> None:
            self._leaving, self._window.flash = bool(self._window.flash), ""
            action()

        self.bindings.add(key, filter=when)(handle)

    def _mover(self, step: int) -> Callable[[], None]:
        return lambda: self._window.picker.move(step) if self._window.picker else None

    def _type(self, event: KeyPressEvent) -> None:
        window = self._window
        window.selection.agent, window.flash = None, ""
        if event.data.isprintable() or not isinstance(event.key_sequence[0].key, Keys):
            event.current_buffer.insert_text(event.data * event.arg)

    def _escape(self) -> None:
        window = self._window
        again, self._escaped_at = time.monotonic() - self._escaped_at < TWICE_SECONDS, float("-inf")
        if self._back_out():
            return
        if window.client.busy:
            window.send(ops.Interrupt())
        elif again and not window.editor.draft.text:
            slash.run(window, "/rewind")
        else:
            self._escaped_at = time.monotonic()

    def _back_out(self) -> bool:
        """Leave whatever is open in front of the conversation. False if nothing is."""
        window = self._window
        if window.picker:
            window.picker.finish(False)
        elif window.editor.draft.complete_state:
            window.editor.draft.cancel_completion()
        elif window.questions.focused:
            window.questions.wait_again()
        elif window.selection.agent:
            window.selection.agent = None
        else:
            return any([job.cancel() for job, doing in window.jobs.items() if doing])  # noqa: C419 (all, not the first)
        return True

    def _interrupt(self) -> None:
        window = self._window
        backed_out = self._back_out()
        if any(agent.live for agent in window.client.session.agents.values()):
            window.send(ops.Interrupt(everything=True))
        elif window.editor.draft.text:
            window.editor.draft.reset(append_to_history=True)
        elif self._leaving:
            window.screen.close()
        elif not backed_out:
            window.flash = "Press Ctrl+C again to leave."

    def _select(self, step: int) -> None:
        self._window.selection.move(self._window.view, step)

    def _command(self, name: str) -> None:
        if agent := self._window.selection.agent:
            slash.run(self._window, f"/{name} {agent.id}")

    def _tell(self) -> None:
        if agent := self._window.selection.agent:
            self._window.selection.agent = None
            self._window.editor.put(f"/tell {agent.id} ")

    async def _paste_image(self) -> None:
        """An image's path in a prompt attaches it."""
        path, draft = str(await asyncio.to_thread(clipboard.save_image)), self._window.editor.draft
        gap = " " if draft.document.char_before_cursor.strip() else ""
        draft.insert_text(f'{gap}"{path}" ' if " " in path else f"{gap}{path} ")

    async def _edit_outside(self) -> None:
        async with self._window.screen.away():
            await self._window.editor.draft.open_in_editor()
        self._window.questions.wait_again()
