"""Makes outside text safe to put on a terminal."""

import re

from forkcli.protocol.plain import printable, verbatim

__all__ = ["one_line", "printable", "verbatim"]

# Terminals disagree on the width of what these join or vary.
_JOINERS = re.compile("[\u200d\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]")


def one_line(text: str, limit: int = 600) -> str:
    """The start of a text as a single row, whose width every terminal measures alike."""
    return " ".join(_JOINERS.sub("", printable(text.lstrip()[:limit])).split())
