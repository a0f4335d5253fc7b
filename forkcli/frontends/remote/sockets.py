"""Where running sessions listen, and the checks that let only their user in."""

import contextlib
import os
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from forkcli import config

_LONGEST_ADDRESS = 100  # the system's limit is 104 or 108 bytes
_SOL_LOCAL, _LOCAL_PEERCRED = 0, 1  # of macOS


def folder() -> Path:
    return config.data_folder() / "running"


def listed() -> list[Path]:
    """Each is named SESSION.PID. A crash leaves one that nothing listens on."""
    return sorted(folder().glob("*.[0-9]*"))


def listen(session: str) -> tuple[socket.socket, Path]:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder().chmod(0o700)
    (path := folder() / f"{session[:40]}.{os.getpid()}").unlink(missing_ok=True)
    with contextlib.ExitStack() as failing, _address(path) as address:
        listener = failing.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        listener.listen(128)
        failing.pop_all()
    return listener, path


def connect(path: Path) -> socket.socket:
    with contextlib.ExitStack() as failing, _address(path) as address:
        connection = failing.enter_context(socket.socket(socket.AF_UNIX))
        connection.setblocking(False)
        connection.connect(address)
        if not is_own(connection):
            raise PermissionError(0, "Another user is listening", str(path))
        failing.pop_all()
    return connection


def is_own(connection: socket.socket) -> bool:
    if sys.platform == "linux":
        _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    else:
        _, user = struct.unpack_from("II", connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, 76))
    return bool(user == os.geteuid())


@contextlib.contextmanager
def _address(path: Path) -> Iterator[str]:
    """A path that is too long for a socket is reached through a short link to its folder."""
    if len(bytes(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        Path(short, "in").symlink_to(path.parent)
        yield f"{short}/in/{path.name}"
