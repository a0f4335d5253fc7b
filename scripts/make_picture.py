"""Draw the live tree of a recorded session as an SVG, for the README.

    python scripts/make_picture.py [sessions/fork.json [docs/tree.svg]]

The picture is the moment at which the children have the most to show while one of them still runs.
"""

import argparse
import io
import re
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from forkcli.frontends.terminal.replay.playback import Playback
from forkcli.frontends.terminal.screen.lines import ACCENT, QUIET, styled
from forkcli.frontends.terminal.views import tree
from forkcli.frontends.terminal.views.footer import footer
from forkcli.store import reader

ROOT = Path(__file__).resolve().parent.parent
WIDTH, HEIGHT = 92, 16
COLOURS = [0x282828, 0xF06E6E, 0x82C878, 0xE6C36E, 0x6EA0F0, 0xC882DC, 0x5AC3D2, 0xDCDCDC]
THEME = TerminalTheme((22, 24, 29), (220, 220, 220), [(c >> 16, c >> 8 & 255, c & 255) for c in COLOURS])


def best_frame(playback: Playback) -> list[Text]:
    view = playback.view
    printed: list[Text] = []
    best: list[Text] = []
    most = 0
    while not playback.ended:
        playback.advance(0.02)
        printed += view.transcript.take(WIDTH)
        children = tree.everyone(view.roots)
        if any(child.status == "running" for child in children):
            score = sum(
                1000 * (child.turns + (not child.live)) + len(view.activities[child].latest) for child in children
            )
            if score > most:
                # A recording does not say how large the context window was, so that figure is left out.
                status = footer(view.session, "ask", window=0)
                invitation = Text.assemble(("  ❯ ", f"bold {ACCENT}"), ("Type to steer · ↓ to pick a child", QUIET))
                prompt = [styled("─" * WIDTH, QUIET), invitation, status]
                most, best = score, [*printed[1:], *view.live(WIDTH, HEIGHT, playback.clock), *prompt]
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw the live tree of a recorded session as an SVG.")
    parser.add_argument("session", nargs="?", type=Path, default=ROOT / "sessions/fork.json")
    parser.add_argument("picture", nargs="?", type=Path, default=ROOT / "docs/tree.svg")
    arguments = parser.parse_args()
    rows = best_frame(Playback(reader.read(arguments.session).records))
    if not rows:
        raise SystemExit(f"No child runs in {arguments.session}, so there is no tree to draw.")
    console = Console(file=io.StringIO(), record=True, width=WIDTH + 1, force_terminal=True)
    console.print(Text("\n").join(rows))
    svg = console.export_svg(title="forkagent", theme=THEME, unique_id="tree")
    # The picture loads nothing from the network.
    arguments.picture.write_text(re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL), encoding="utf-8")
    print(f"Wrote {arguments.picture}")


if __name__ == "__main__":
    main()
