"""Branches side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from forkcli.frontends.terminal.screen.text import printable

_NARROWEST = 26
_LONGEST_CELL = 700
_STYLES = {"done": "green", "passed": "green", "failed": "red", "limit": "yellow", "unverified": "yellow"}


def print_comparison(branches: Sequence[Mapping[str, Any]]) -> None:
    console = Console()
    abreast = max((console.width - 10) // _NARROWEST, 1)
    for start in range(0, len(branches), abreast):
        shown = branches[start : start + abreast]
        table = Table(box=box.SIMPLE_HEAD, show_lines=True, pad_edge=False)
        table.add_column("", style="dim", no_wrap=True)
        for branch in shown:
            table.add_column(Text(printable(branch["id"])), overflow="fold")
        for row in ("prompt", "status", "answer", "files", "check", "cost"):
            table.add_row(row, *(_cell(branch, row) for branch in shown))
        console.print(table)


def _cell(branch: Mapping[str, Any], row: str) -> Text:
    if row == "cost":
        return Text("unknown" if branch["cost_usd"] is None else f"${branch['cost_usd']:.4f}")
    text = printable("\n".join(branch[row]) if row == "files" else branch[row] or "") or "none"
    style = _STYLES.get(text, "") if row in ("status", "check") else ""
    return Text(text[:_LONGEST_CELL] + "…" * (len(text) > _LONGEST_CELL), style)
