"""Text that is too long for a model's context: it is kept whole on disk, outside the session file."""

import contextlib
import os
from pathlib import Path


class OutputFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def new_file(self, label: str) -> Path:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.folder / f"{label}-{os.urandom(3).hex()}.txt"

    def shorten(self, text: str, label: str, head: int, tail: int = 0) -> str:
        """The first `head` and last `tail` characters, with word of where the rest is."""
        if len(text) <= head + tail:
            return text
        where = "it could not be kept"
        with contextlib.suppress(OSError):
            (path := self.new_file(label)).write_text(text, "utf-8", "replace")
            where = f"the whole text is in {path}"
        return (
            f"{text[:head]}\n[… {len(text) - head - tail:,} characters left out; {where}]\n{text[len(text) - tail :]}"
        )
