"""Write a file so that it is wholly old or wholly new, even if the disk fills."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from forkcli.protocol.errors import ToolError


def save(path: Path, data: bytes, before: bytes | None) -> None:
    """`before` is what the file must still hold, or None if it must not exist."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if before is not None and not _can_be_replaced(path):
        _overwrite(path, data, before)
        return
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".forkagent-") as scratch:
        with (draft := Path(scratch, "draft")).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # some file systems report a full disk only now
        if before is not None:
            with contextlib.suppress(PermissionError):
                os.chown(draft, -1, path.stat().st_gid)
            shutil.copymode(path, draft)
        _require_unchanged(path, before)
        draft.replace(path)


def _can_be_replaced(path: Path) -> bool:
    """A rename would break hard links, change the file's owner, or replace a file that is read-only."""
    info = path.stat()
    writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    return writable and info.st_nlink == 1 and info.st_uid == os.geteuid()


def _require_unchanged(path: Path, before: bytes | None) -> None:
    if (path.read_bytes() if path.is_file() else None) != before:
        raise ToolError("The file changed just as it was to be written, and was left alone. Read it again.")


def _overwrite(path: Path, data: bytes, before: bytes) -> None:
    """In place. The end goes first, since only that needs new room on most file systems."""
    with path.open("r+b", buffering=0) as file:
        descriptor, backup = file.fileno(), _back_up(before)
        try:
            _require_unchanged(path, before)
            _write_at(descriptor, data[len(before) :], len(before))
            _write_at(descriptor, data[: len(before)], 0)
            os.fsync(descriptor)
            file.truncate(len(data))
        except ToolError:
            backup.unlink()
            raise
        except OSError as error:
            with contextlib.suppress(OSError):
                file.truncate(len(before))
                _write_at(descriptor, before, 0)
            if path.read_bytes() != before:
                raise ToolError(f"The file is damaged: {error.strerror}. What it held is in {backup}.") from None
            backup.unlink()
            raise
        backup.unlink()


def _back_up(data: bytes) -> Path:
    """Where a file system copies on write, a full disk can also refuse to put the old bytes back."""
    descriptor, name = tempfile.mkstemp(prefix="forkagent-backup-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
    except OSError:
        Path(name).unlink()
        raise
    return Path(name)


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, memoryview(data)[written:], offset + written)
