"""The approval mode, as Shift+Tab turns it."""

import asyncio
from collections.abc import Callable

from forkcli.frontends.terminal.views.footer import MODES
from forkcli.protocol.records import Mode

REST_SECONDS = 0.8


class ModeSwitch:
    """A mode applies once the user rests on it. Otherwise passing "yes to all" would answer every open question."""

    def __init__(self, current: Callable[[], Mode], change: Callable[[Mode], object]) -> None:
        self._current, self._change = current, change
        self._turning: tuple[Mode, asyncio.TimerHandle] | None = None

    @property
    def mode(self) -> Mode:
        return self._turning[0] if self._turning else self._current()

    def turn(self) -> None:
        modes = list(MODES)
        following = modes[(modes.index(self.mode) + 1) % len(modes)]
        if self._turning:
            self._turning[1].cancel()
        self._turning = following, asyncio.get_running_loop().call_later(REST_SECONDS, self.apply)

    def apply(self) -> None:
        if self._turning:
            (mode, timer), self._turning = self._turning, None
            timer.cancel()
            self._change(mode)
