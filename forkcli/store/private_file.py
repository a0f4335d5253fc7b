"""Files that hold a session's content outside the data folder."""

import contextlib
import os
import stat
from pathlib import Path
from typing import BinaryIO


def create(path: Path) -> BinaryIO:
    """Open it empty, for its owner alone, even if it was there before. A pipe or a terminal keeps its mode."""
    file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb")
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        with contextlib.suppress(OSError):  # it is another user's, or the file system has no modes
            os.fchmod(file.fileno(), 0o600)
    return file
