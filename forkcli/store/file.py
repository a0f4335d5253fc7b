"""A session file that is open for writing: a JSON array with one record a line, and one writer."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from forkcli.protocol.errors import BadInputError

_END = b"\n]\n"


class SessionFile:
    """The lock is on the file itself, so every name for it shares the lock and it ends with the process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None
        self._size = 0

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def lock(self, mode: int = os.O_RDWR) -> None:
        """Become the writer of a file that exists."""
        for _ in range(10):  # `is_being_written` holds the lock for an instant, and a rewrite swaps the file
            descriptor = os.open(self.path, mode)
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(info := os.fstat(descriptor), self.path.stat()):
                    self._descriptor, self._size = descriptor, info.st_size
                    return
            os.close(descriptor)
            time.sleep(0.02)
        raise BadInputError(
            f"Another forkagent is writing {self.path}. Join it with `forkagent attach {self.path}`, or branch with "
            f"`forkagent fork --at -1 --session {self.path}`."
        )

    def rewrite(self, lines: Iterable[bytes]) -> None:
        """Replace the whole file, or create it, atomically."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=self.path.parent, prefix=f".{self.path.name}.")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            data = b"[\n" + b",\n".join(lines) + _END
            _write(descriptor, data, 0)
            if self.is_open:
                os.fsync(descriptor)
            Path(draft).replace(self.path)
        except OSError:
            os.close(descriptor)
            Path(draft).unlink()
            raise
        self.close()
        self._descriptor, self._size = descriptor, len(data)

    def replace_first(self, line: bytes) -> None:
        rest = self.path.read_bytes()[2 : -len(_END)].partition(b",\n")[2]
        self.rewrite(filter(None, [line, rest]))

    def append(self, lines: list[bytes]) -> None:
        """Write over the closing bracket. If that fails, the file is as it was."""
        assert self._descriptor is not None
        start, data = self._size - len(_END), b",\n" + b",\n".join(lines) + _END
        try:
            _write(self._descriptor, data, start)
        except OSError:
            os.ftruncate(self._descriptor, self._size)
            _write(self._descriptor, _END, start)
            raise
        self._size = start + len(data)

    async def drain(self) -> None:
        """Nothing is held back: `append` has written it."""

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def is_being_written(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _write(descriptor: int, data: bytes, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[written:], offset + written
