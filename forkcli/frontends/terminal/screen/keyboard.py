"""The terminal's keys, with a paste recognised even where the terminal does not bracket it."""

import select
import time
from typing import TextIO

from prompt_toolkit.application import get_app
from prompt_toolkit.filters import Condition
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

GAP = 0.01  # seconds; no finger follows Enter this fast
AFTERMATH = 0.1  # a long paste comes in pieces, at most this far apart
_ENTERS = (Keys.ControlM, Keys.ControlJ)

# Alt+B arrives as Escape and B together, so an Escape with nothing behind it need not wait.
lone_key = Condition(lambda: not get_app().key_processor.input_queue)


class Keyboard(Vt100Input):
    def __init__(self, stdin: TextIO) -> None:
        super().__init__(stdin)
        self._pasted_at = 0.0

    def read_keys(self) -> list[KeyPress]:
        keys = super().read_keys()
        while keys and not self.closed and self._more(GAP if keys[1:] and keys[-1].key in _ENTERS else 0):
            keys += super().read_keys()
        if not keys:
            return keys
        if any(isinstance(each.key, Keys) and each.key not in (*_ENTERS, Keys.Tab) for each in keys):
            self._pasted_at = 0.0
            return keys
        # An Enter at either end may be typed: it sends what was there, or ends a line typed ahead.
        if any(each.key in _ENTERS for each in keys[1:-1]) or time.monotonic() - self._pasted_at < AFTERMATH:
            self._pasted_at = time.monotonic()
            return [KeyPress(Keys.BracketedPaste, "".join(each.data for each in keys))]
        return keys

    def _more(self, seconds: float) -> bool:
        return bool(select.select([self.fileno()], [], [], seconds)[0])
