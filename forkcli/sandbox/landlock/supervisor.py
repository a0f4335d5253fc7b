"""Answers the calls that the filter holds back: changes to a file's mode, owner or times, and acts on a process.

Landlock does not govern those, but `touch`, `sed -i` and git need them. A command could change a path in its memory
once it was checked, so a change to a file is never let through. The file is opened, checked and changed from here.
"""

import contextlib
import ctypes
import errno
import os
import struct

from forkcli.sandbox.landlock import libc

_RECEIVE, _SEND = 0xC0502100, 0xC0182101  # SECCOMP_IOCTL_NOTIF_*
_NOTICE = struct.Struct("=QIIiIQ6Q")  # id, thread, flags, call, architecture, address, arguments
_LET_THROUGH = 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_PATH_MAX, _TWO_TIMES = 4096, 32
_ONE_PROCESS = {"setpriority": 0, "ioprio_set": 1}  # their first argument, if the second is not a group or a user


class Supervisor:
    def __init__(self, listener: int, numbers: dict[str, int], writable: list[str]) -> None:
        self._listener, self._writable = listener, tuple(f"{path}/" for path in writable)
        self._names = {number: name for name, number in numbers.items()}

    def answer_one(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # the caller was killed or interrupted meanwhile
            libc.call("ioctl", self._listener, _RECEIVE, notice := ctypes.create_string_buffer(_NOTICE.size))
            key, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice.raw)
            name, error, flags = self._names[number], 0, 0
            try:
                if name.endswith(("chmod", "chmodat", "chown", "chownat", "utimensat")):
                    self._change_file(thread, name, arguments)
                else:
                    _check_target(name, *map(_as_int, arguments[:2]))
                    flags = _LET_THROUGH  # its target is in a register, which the command cannot change now
            except OSError as refusal:
                error = refusal.errno or errno.EPERM
            libc.call("ioctl", self._listener, _SEND, struct.pack("=QqiI", key, 0, -error, flags))

    def _change_file(self, thread: int, name: str, arguments: list[int]) -> None:
        if name.endswith("at"):
            folder, address, *values = arguments
            flags = 0 if name == "fchmodat" else values[1 if name == "utimensat" else 2]
            if name == "utimensat" and not address:
                flags = _AT_EMPTY_PATH
        elif name.startswith("f"):
            folder, address, values, flags = arguments[0], 0, arguments[1:], _AT_EMPTY_PATH
        else:
            folder, address, values = _AT_FDCWD, arguments[0], arguments[1:]
            flags = _AT_SYMLINK_NOFOLLOW if name == "lchown" else 0
        path = _memory(thread, address, _PATH_MAX).partition(b"\0")[0] if address else b""
        file = _open_as(thread, _as_int(folder), path, flags)
        try:
            if not f"{os.readlink(held := f'/proc/self/fd/{file}')}/".startswith(self._writable):
                raise OSError(errno.EACCES, "")
            if "chmod" in name:
                os.chmod(held, values[0] & 0o7777)
            elif "chown" in name:
                libc.call("fchownat", file, b"", values[0], values[1], _AT_EMPTY_PATH)
            else:
                times = _memory(thread, values[0], _TWO_TIMES).ljust(_TWO_TIMES, b"\0") if values[0] else None
                libc.call("utimensat", file, b"", times, _AT_EMPTY_PATH)
        finally:
            os.close(file)


def processes() -> dict[int, tuple[int, int]]:
    """The parent and the group of each."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            found[pid] = _parent_and_group(pid)
    return found


def _check_target(name: str, target: int, second: int) -> None:
    """Raise unless it acts on a process that the command started. Orphans come to us, so all are our descendants."""
    if name in _ONE_PROCESS:
        if target != _ONE_PROCESS[name]:
            raise OSError(errno.EPERM, "")
        target = second
    if target == 0:  # the caller, or its group
        return
    if name == "kill" and target < -1:  # the command has a session of its own, so a group is wholly in it or outside
        target = next((pid for pid, (_, group) in processes().items() if group == -target), target)
    try:
        while target not in (-1, 0):
            if (target := _parent_and_group(target)[0]) == os.getpid():
                return
    except FileNotFoundError:
        raise OSError(errno.ESRCH, "") from None
    raise OSError(errno.EPERM, "")


def _parent_and_group(pid: int) -> tuple[int, int]:
    with open(f"/proc/{pid}/stat", "rb") as file:
        _, parent, group, _ = file.read().rpartition(b")")[2].split(maxsplit=3)
    return int(parent), int(group)


def _open_as(thread: int, folder: int, path: bytes, flags: int) -> int:
    """The file that the thread means. Whatever this finds is checked, so a misleading path gains nothing."""
    start = b"/proc/%d/cwd" % thread if folder == _AT_FDCWD else b"/proc/%d/fd/%d" % (thread, folder)
    if not path and flags & _AT_EMPTY_PATH:
        return os.open(start, os.O_PATH)
    if path.startswith(b"/proc/self/"):
        path = path.replace(b"self", b"%d" % thread, 1)
    following = os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
    return os.open(path and os.path.join(start, path), os.O_PATH | following)


def _memory(thread: int, address: int, size: int) -> bytes:
    if address >> 63:
        raise OSError(errno.EFAULT, "")
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _as_int(register: int) -> int:
    return ctypes.c_int(register).value
