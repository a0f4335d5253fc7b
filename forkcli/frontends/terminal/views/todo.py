"""An agent's to-do list."""

from collections.abc import Sequence

from rich.text import Text

from forkcli.frontends.terminal.screen.lines import ACCENT, GOOD, QUIET, fit, styled
from forkcli.frontends.terminal.screen.text import one_line
from forkcli.protocol.records import TodoItem

_LOOKS = {"completed": ("✓ ", GOOD, QUIET), "in_progress": ("▸ ", ACCENT, "bold"), "pending": ("○ ", QUIET, "")}


def rows(items: Sequence[TodoItem], width: int, height: int) -> list[Text]:
    """Nothing once all are done. A long list is shown from just before its first open item."""
    first = next((place for place, item in enumerate(items) if item.status != "completed"), None)
    if first is None or height < 2:
        return []
    start = max(min(first - 1, len(items) - height + 1), 0) if height > 2 else first
    done = sum(item.status == "completed" for item in items)
    shown = [styled(f"To do: {done} of {len(items)} done", QUIET)]
    for item in items[start : start + height - 1]:
        sign, sign_style, style = _LOOKS[item.status]
        shown.append(fit(styled(sign, sign_style) + styled(one_line(item.content), style), width))
    return shown
