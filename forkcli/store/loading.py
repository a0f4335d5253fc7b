"""Open any file that holds a conversation."""

from pathlib import Path

from forkcli.store import reader
from forkcli.store.reader import Saved


def is_own(path: Path) -> bool:
    return True


def load(path: Path) -> Saved:
    return reader.read(path)
