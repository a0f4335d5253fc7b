"""The only writer to the terminal: scrollback, then the live rows, then what prompt-toolkit draws.

Scrollback is the terminal's own and is never erased. A frame is one write, and repaints only the live rows that
changed. The private names of prompt-toolkit that we use are all in this module.
"""

import asyncio
import os
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any, TextIO

from prompt_toolkit.application import Application, in_terminal
from prompt_toolkit.data_structures import Size
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.input import Input, create_pipe_input
from prompt_toolkit.key_binding import KeyBindingsBase
from prompt_toolkit.key_binding.key_processor import KeyProcessor
from prompt_toolkit.layout import AnyContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from rich.text import Text

from forkcli.frontends.terminal.screen.keyboard import Keyboard
from forkcli.frontends.terminal.screen.lines import BAD, ansi, fit, in_front, styled
from forkcli.frontends.terminal.screen.text import one_line

FRAME_SECONDS = 1 / 20  # the least time between frames
TICK_SECONDS = 0.1  # for spinners and clocks
ESCAPE_SECONDS = 0.05
# While a window is dragged, tmux reports its size up to 0.25 s late, and a frame drawn then would land anywhere.
RESIZE_SECONDS = 0.35
NARROWEST = 20  # below this, the terminal wraps scrollback itself

_STYLE = Style.from_dict({"mark": "ansicyan bold", "quiet": "dim", "prompt.search": "dim"})


@dataclass
class Frame:
    live: list[Text] = field(default_factory=list)
    footer: list[Text] = field(default_factory=list)
    moving: bool = False  # it changes with time alone


class _Output(Vt100_Output):
    held = False

    def flush(self) -> None:
        if not self.held:
            super().flush()


class _Application(Application[None]):
    resized: Callable[[], None]

    def _on_resize(self) -> None:
        self.resized()


@contextmanager
def _keys() -> Iterator[Input]:
    if in_front(sys.stdin):
        yield Keyboard(sys.stdin)
    else:
        with create_pipe_input() as silence:
            yield silence


class Screen:
    """`take` gives the rows that are new for scrollback, and `draw` the rest. Both get the live area's size."""

    def __init__(
        self,
        stream: TextIO,
        take: Callable[[int, int], list[Text]],
        draw: Callable[[int, int], Frame],
        bindings: KeyBindingsBase,
        editor: AnyContainer | None = None,
    ) -> None:
        self._take, self._draw, self._bindings, self._editor = take, draw, bindings, editor
        output = _Output.from_pty(stream, term=os.environ.get("TERM"))
        assert isinstance(output, _Output)
        output.enable_cpr = False
        self._output = output
        self._size = output.get_size()
        self._rows: list[tuple[str, int]] = []  # the live rows on screen, and their widths
        self._slack = 0  # how many of them are blank, at the top
        self._resized = (self._size, 0.0)  # the latest size, and when it was first seen
        self._footer = ""
        self._timer: asyncio.TimerHandle | None = None
        self._rest_until = 0.0
        self._showing = False

    @asynccontextmanager
    async def shown(self) -> AsyncIterator[asyncio.Task[None]]:
        """Hold the terminal. The task that is given ends on `close`, or when the terminal goes away."""
        with _keys() as keys:
            self.app = self._application(keys)
            started = asyncio.Event()
            task = asyncio.create_task(self._run(started))
            try:
                await started.wait()
                self._showing = not task.done()
                self._paint()
                yield task
            finally:
                self.close()
                await task

    def close(self) -> None:
        if self._showing:
            self._paint(clear=True)
            self._showing = False
        if self.app.is_running and not self.app.is_done:
            self.app.exit()

    def close_soon(self) -> None:
        """For use while a frame is being drawn."""
        asyncio.get_running_loop().call_soon(self.close)

    def refresh(self, delay: float = 0.0) -> None:
        """Ask for a frame. Any number of calls make one."""
        if not self._showing:
            return
        loop = asyncio.get_running_loop()
        due = max(loop.time() + delay, self._rest_until)
        if self._timer is None or due < self._timer.when() - 0.005:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_at(due, self._paint)

    @asynccontextmanager
    async def away(self) -> AsyncIterator[None]:
        """Lend the terminal to something else. What is printed meanwhile waits."""
        self._paint(clear=True)
        self._showing = False
        try:
            yield
        finally:
            self._size, self._showing = self._output.get_size(), self.app.is_running
            self._resized = self._size, 0.0
            self._paint()

    async def suspend(self) -> None:
        async with self.away(), in_terminal():
            os.kill(0, signal.SIGTSTP)

    def clear(self) -> None:
        with self._one_write():
            self._erase()
            self._output.erase_screen()
            self._output.cursor_goto(0, 0)
            self.app._redraw()
        self.refresh()

    def send(self, code: str) -> None:
        """Write an escape code of our own that draws nothing."""
        self._output.write_raw(code)
        self._output.flush()

    def _application(self, keys: Input) -> _Application:
        footer = FormattedTextControl(lambda: ANSI(self._footer), focusable=True, show_cursor=False)
        parts = [self._editor] if self._editor else []
        # prompt-toolkit never gives rows back, so an empty window takes up what is spare.
        body = HSplit([*parts, Window(footer, dont_extend_height=True), Window()])
        app = _Application(
            Layout(body),
            style=_STYLE,
            key_bindings=self._bindings,
            erase_when_done=True,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
            input=keys,
            output=self._output,
        )
        app.ttimeoutlen = ESCAPE_SECONDS
        app.resized = self._paint
        app.key_processor.after_key_press += self._echo
        return app

    def _echo(self, keys: KeyProcessor) -> None:
        """Draw a key at once. prompt-toolkit would wait for two more turns of a loop that busy children fill."""
        if self._showing and self._editor and not keys.input_queue and not self.app.is_done:
            self.app._redraw()
        self._rest_until = min(self._rest_until, time.monotonic() + FRAME_SECONDS)
        self.refresh()

    async def _run(self, started: asyncio.Event) -> None:
        try:
            await self.app.run_async(started.set, set_exception_handler=False, handle_sigint=False)
        except EOFError:
            self._showing = False
        finally:
            started.set()

    def _paint(self, *, clear: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if not self._showing:
            return
        size, now = self._output.get_size(), time.monotonic()
        if size != self._resized[0]:
            self._resized = size, now
        if not clear and (wait := self._resized[1] + RESIZE_SECONDS - now) > 0:
            self.refresh(wait)
            return
        began = time.thread_time()
        printed, frame = self._compose(size)
        self._show(printed, Frame() if clear else frame, size)
        # A large tree is drawn less often, so that it takes little time from the agents.
        self._rest_until = time.monotonic() + min(max(10 * (time.thread_time() - began), FRAME_SECONDS), 0.5)
        if frame.moving:
            self.refresh(TICK_SECONDS)

    def _show(self, printed: list[Text], frame: Frame, size: Size) -> None:
        width = max(size.columns - 1, 1)
        rows = [(ansi(row), row.cell_len) for row in (fit(row, width) for row in frame.live[-size.rows // 2 :])]
        # Blank rows under the prompt would push live ones into history at the next narrowing. So the rows that
        # wrapping has added are kept above instead, until new text uses them up.
        held = self._height_now(size.columns) - len(printed) - len(rows) if self._slack or size != self._size else 0
        self._slack = max(min(held, size.rows - len(rows) - 4), 0) if frame.moving else 0
        rows[:0] = [("", 0)] * self._slack
        footer = "\n".join(ansi(fit(row, width)) for row in frame.footer)
        moved = bool(printed) or size != self._size or len(rows) != len(self._rows)
        if not moved and rows == self._rows and footer == self._footer:
            return
        with self._one_write():
            if moved:
                self._erase()
                self._output.write_raw("".join(f"{ansi(row)}\r\n" for row in printed))
                self._output.disable_autowrap()
                self._output.write_raw("".join(f"{row}\r\n" for row, _ in rows))
            elif rows != self._rows:
                self._patch(rows)
            redraw = moved or footer != self._footer
            self._rows, self._size, self._footer = rows, size, footer
            if redraw:
                self.app._redraw()

    def _compose(self, size: Size) -> tuple[list[Text], Frame]:
        printed: list[Text] = []
        width = max(size.columns - 1, NARROWEST)
        # Rows that scroll off cannot be erased, and narrowing can make two of each: so keep to half the screen.
        height = max(size.rows // 2 - 2, 1)
        try:
            printed = self._take(width, height)
            return printed, self._draw(width, height)
        except Exception as error:  # the agents must outlive a drawing error
            return printed, Frame([styled(one_line(f"This could not be drawn: {error!r}"), BAD)])

    @contextmanager
    def _one_write(self) -> Iterator[None]:
        self._output.held = True
        self._output.write_raw("\x1b[?2026h")
        try:
            yield
        finally:
            self._output.write_raw("\x1b[?2026l")
            self._output.held = False
            self._output.flush()

    def _patch(self, rows: list[tuple[str, int]]) -> None:
        output, cursor = self._output, self.app.renderer._cursor_pos
        output.disable_autowrap()
        output.cursor_up(len(rows) - self._slack + cursor.y)
        for new, old in zip(rows[self._slack :], self._rows[self._slack :], strict=True):
            # Erasing all of a row, not just its end, keeps the terminal's idea of its length the same as ours.
            output.write_raw("\r\n" if new == old else f"\r\x1b[2K{new[0]}\r\n")
        output.cursor_down(cursor.y)
        output.cursor_forward(cursor.x)
        output.enable_autowrap()

    def _height_now(self, columns: int) -> int:
        return sum(_wrapped(width, columns) for _, width in self._rows)

    def _erase(self) -> None:
        """Erase the live rows and the prompt, allowing for how a narrower terminal has wrapped them again."""
        renderer, columns = self.app.renderer, self._output.get_size().columns
        cursor, up = renderer._cursor_pos, self._height_now(columns)
        if drawn := renderer.last_rendered_screen:
            *above, own = (_width(drawn.data_buffer[y]) for y in range(cursor.y + 1))
            up += sum(_wrapped(width, columns) for width in above) + _wrapped(min(cursor.x + 1, own), columns) - 1
        self._output.write_raw("\r")
        self._output.cursor_up(up)
        # tmux copies the screen into its history when all of it is erased at once, so start one cell in.
        self._output.write_raw("\x1b[2K\x1b[C\x1b[J\r")
        renderer.reset()
        self._rows = []


def _width(row: dict[int, Any]) -> int:
    return max((x + cell.width for x, cell in row.items() if cell.char.strip()), default=0)


def _wrapped(width: int, columns: int) -> int:
    """How many rows one takes after a narrowing. Only xterm itself and the Linux console cut it instead."""
    cuts = "TMUX" not in os.environ and ("XTERM_VERSION" in os.environ or os.environ.get("TERM") == "linux")
    return 1 if cuts else max(-(-width // columns), 1)
