"""Call back a user who has looked away: when a long turn ends, or a question has waited."""

import asyncio
import os
import time
from collections.abc import Callable

from forkcli.config import Notify

LONG_SECONDS = 20.0
UNANSWERED_SECONDS = 5.0
_SHOW_NOTIFICATIONS = ("iTerm.app", "ghostty", "WezTerm")


class Alerts:
    def __init__(self, setting: Notify, send: Callable[[str], None]) -> None:
        self._setting, self._send = setting, send
        self._busy_since: float | None = None
        self._question: asyncio.TimerHandle | None = None

    def update(self, *, busy: bool, asking: bool) -> None:
        if asking and not self._question:
            self._question = asyncio.get_running_loop().call_later(UNANSWERED_SECONDS, self._alert, "has a question")
        elif self._question and not asking:
            self._question.cancel()
            self._question = None
        if self._busy_since is None:
            self._busy_since = time.monotonic() if busy else None
        elif not busy:
            if time.monotonic() - self._busy_since >= LONG_SECONDS:
                self._alert("has finished")
            self._busy_since = None

    def _alert(self, what: str) -> None:
        capable = os.environ.get("TERM_PROGRAM") in _SHOW_NOTIFICATIONS or os.environ.get("TERM") == "xterm-kitty"
        if self._setting != "off":
            self._send(f"\x1b]9;forkagent {what}\x07" if capable and self._setting == "auto" else "\x07")
