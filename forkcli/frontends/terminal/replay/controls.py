"""The player's screen and keys."""

import sys
import time
from collections.abc import Callable

from prompt_toolkit.key_binding import KeyBindings
from rich.text import Text

from forkcli.frontends.terminal.input.pager import Pager
from forkcli.frontends.terminal.replay.playback import Playback
from forkcli.frontends.terminal.screen import lines
from forkcli.frontends.terminal.screen.lines import ACCENT, QUIET, WARNING, hints, styled
from forkcli.frontends.terminal.screen.screen import Frame, Screen
from forkcli.frontends.terminal.views.selection import Selection
from forkcli.frontends.terminal.views.show import heading
from forkcli.protocol.records import MAIN, Record

SLOWEST, FASTEST = 1 / 8, 64


class Controls:
    def __init__(self, records: list[Record], speed: float) -> None:
        self._playback = Playback(records)
        self._total = self._playback.total
        self._speed = speed
        self._keys = lines.in_front(sys.stdin)
        self._paused = False
        self._played_at = time.monotonic()
        self._selection = Selection()
        self._digits = self._warning = ""
        self._chosen: tuple[str, int] | None = None
        self._screen = Screen(sys.stdout, self._take, self._draw, self._bindings())

    async def run(self) -> tuple[str, int] | None:
        lines.write(sys.stdout, [styled("replay  ", "bold") + heading(self._playback.whole)])
        async with self._screen.shown() as running:
            await running
        return self._chosen

    def _take(self, width: int, _height: int) -> list[Text]:
        now = time.monotonic()
        if not self._paused:
            self._playback.advance((now - self._played_at) * self._speed)
        self._played_at = now
        return self._playback.view.transcript.take(width)

    def _draw(self, width: int, height: int) -> Frame:
        playback = self._playback
        if playback.ended and not self._keys:
            self._screen.close_soon()
        live = playback.view.live(width, height - 1, playback.clock, self._selection.current(playback.view))
        state = "■ end" if playback.ended else "‖ paused" if self._paused else f"▶ {self._speed:g}×"
        filled = 20 * playback.number // max(self._total, 1)
        status = Text.assemble((f"{state:<9}", ACCENT), ("━" * filled, ACCENT), ("─" * (20 - filled), QUIET))
        status.append(f" message {playback.number} of {self._total}", QUIET)
        status.append(f"  go to {self._digits}" if self._digits else "").append(f"  {self._warning}", WARNING)
        keys = hints(
            ("space", "play" if self._paused or playback.ended else "pause"),
            (".", "step"),
            ("←→", "seek"),
            ("+-", "speed"),
            ("enter", "open") if self._selection.agent else ("↓", "child"),
            ("f", "fork"),
            ("q", "quit"),
        )
        footer = lines.numbered(None, [status, keys] if self._keys else [status])
        return Frame([*live, Text()], footer, moving=not (self._paused or playback.ended))

    def _bindings(self) -> KeyBindings:
        bindings = KeyBindings()

        def bind(action: Callable[[], object], *keys: str) -> None:
            def handle(_: object) -> None:
                self._warning = ""
                action()

            for key in keys:
                bindings.add(key, eager=True)(handle)

        bind(self._toggle, " ")
        bind(self._step, ".")
        bind(lambda: self._seek(self._playback.number + 1), "right")
        bind(lambda: self._seek(self._playback.number - 1), "left")
        bind(lambda: self._seek(1), "home")
        bind(lambda: self._playback.advance(float("inf")), "end")
        bind(lambda: self._hasten(2), "+", "=")
        bind(lambda: self._hasten(1 / 2), "-")
        bind(lambda: self._selection.move(self._playback.view, 1), "down")
        bind(lambda: self._selection.move(self._playback.view, -1), "up")
        bind(self._enter, "enter")
        bind(self._fork, "f")
        bind(self._back_out, "escape", "backspace")
        bind(lambda: self._screen.close(), "q", "c-c", "c-d")
        for digit in "0123456789":
            bindings.add(digit)(lambda event: self._type(event.data))
        return bindings

    def _type(self, digit: str) -> None:
        self._digits = (self._digits + digit)[-7:]

    def _back_out(self) -> None:
        self._digits, self._selection.agent = "", None

    def _toggle(self) -> None:
        if self._playback.ended:
            self._seek(1)
        self._paused, self._played_at = not self._paused, time.monotonic()

    def _hasten(self, factor: float) -> None:
        self._speed = min(max(self._speed * factor, SLOWEST), FASTEST)

    def _step(self) -> None:
        self._paused = True
        self._playback.step()

    def _seek(self, number: int) -> None:
        self._paused = True
        self._back_out()
        self._playback.seek(max(number, 1))

    def _enter(self) -> None:
        if self._digits:
            self._seek(int(self._digits))
        elif MAIN in self._playback.view.session.agents:
            self._screen.app.create_background_task(self._open())

    async def _open(self) -> None:
        self._paused = True
        view = self._playback.view
        if await Pager(view, self._selection.agent or view.session.main, ("f", "fork from its end")).run(self._screen):
            self._fork()

    def _fork(self) -> None:
        agent = self._selection.agent or self._playback.view.session.agents.get(MAIN)
        number = self._playback.place(agent) if agent else None
        if agent and number is not None:
            self._paused, self._chosen = True, (agent.id, number)
            self._screen.close()
        else:
            self._warning = "That branch was rewound."
            self._screen.refresh()
