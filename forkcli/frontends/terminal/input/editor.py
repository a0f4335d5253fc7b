"""The place where the user types: a draft of many lines, and a line that a picker borrows."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, ThreadedCompleter
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, ConditionalContainer, Dimension, HSplit, Window
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor, TabsProcessor
from prompt_toolkit.widgets import SearchToolbar
from rich.text import Text

from forkcli.frontends.terminal.input.picker import Choice, menu
from forkcli.frontends.terminal.screen.text import one_line
from forkcli.protocol.blocks import clean

MENU_ROWS = 6


class _History(FileHistory):
    """Private to the user. A history that cannot be read or saved is no reason to lose a prompt."""

    def load_history_strings(self) -> list[str]:
        with suppress(OSError):
            return list(super().load_history_strings())
        return []

    def store_string(self, string: str) -> None:
        with suppress(OSError):
            path = Path(str(self.filename))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
            super().store_string(clean(string))


class Editor:
    """`submit` gets the draft, and whether it began as a paste of several lines. It says whether it took it."""

    def __init__(self, history: Path, completer: Completer, submit: Callable[[str, bool], bool]) -> None:
        self._submit = submit
        self._pasted = False
        self.invitation = ""  # stands in for an empty draft
        self.draft = Buffer(
            history=_History(history),
            completer=ThreadedCompleter(completer),
            complete_while_typing=Condition(lambda: self.draft.text.startswith("/") or "@" in self.draft.text),
            tempfile_suffix=".md",
            on_text_changed=self._changed,
        )
        self.line = Buffer(multiline=False)
        self.borrowed = False
        search = SearchToolbar(backward_search_prompt="    history: ", ignore_case=True)
        hint = AfterInput(lambda: [("class:quiet", self.invitation)])
        control = BufferControl(
            self.draft,
            [TabsProcessor(char1=" ", char2=" "), ConditionalProcessor(hint, Condition(lambda: not self.draft.text))],
            search_buffer_control=search.control,
            preview_search=True,
        )
        draft = Window(control, height=_height, wrap_lines=True, dont_extend_height=True, get_line_prefix=_prefix)
        line = Window(BufferControl(self.line), height=1, get_line_prefix=lambda *_: [("class:mark", "  ? ")])
        borrowed = Condition(lambda: self.borrowed)
        self.container = HSplit([ConditionalContainer(draft, ~borrowed), ConditionalContainer(line, borrowed), search])

    def put(self, text: str) -> None:
        """Add to the start of the draft."""
        self.draft.text = text + self.draft.text
        self.draft.cursor_position = len(text)

    def menu(self, width: int, height: int) -> list[Text]:
        if not (state := self.draft.complete_state):
            return []
        choices = [Choice(one_line(each.display_text), each.display_meta_text) for each in state.completions]
        return menu(choices, state.complete_index, width, max(min(MENU_ROWS, height * 3 // 5), 1))

    def bindings(self) -> KeyBindings:
        bindings = KeyBindings()
        here = has_focus(self.draft)
        bindings.add("enter", filter=here)(self._enter)
        bindings.add(Keys.BracketedPaste)(self._paste)
        for keys in (["escape", "enter"], ["c-j"]):
            bindings.add(*keys, filter=here)(lambda _: self.draft.insert_text("\n"))
        return bindings

    def _changed(self, draft: Buffer) -> None:
        self._pasted &= bool(draft.text)

    def _paste(self, event: KeyPressEvent) -> None:
        text = clean(event.data.replace("\r\n", "\n").replace("\r", "\n"))
        if event.current_buffer is not self.draft:
            text = " ".join(text.split())
        elif "\n" in text.strip() and self.draft.cursor_position == 0:
            self._pasted = True
        event.current_buffer.insert_text(text)

    def _enter(self, event: KeyPressEvent) -> None:
        draft, state = self.draft, self.draft.complete_state
        if event.data.startswith("\x1b"):  # Shift+Enter, on a terminal that reports it
            draft.insert_text("\n")
        elif draft.document.char_before_cursor == "\\" and not self._pasted:
            draft.delete_before_cursor()
            draft.insert_text("\n")
        elif state and state.current_completion and "@" in draft.text:
            draft.insert_text(" ")
        elif draft.text.strip() and self._submit(clean(draft.text), self._pasted):
            draft.reset(append_to_history=True)
            self._pasted = False


def _height() -> Dimension:
    return Dimension(min=1, max=max(get_app().output.get_size().rows // 3, 1))


def _prefix(line: int, wraps: int) -> StyleAndTextTuples:
    if get_app().output.get_size().columns < 10:
        return []
    return [("", "    ")] if line or wraps else [("class:mark", "  ❯ ")]
