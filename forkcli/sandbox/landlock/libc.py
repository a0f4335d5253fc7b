"""Calls of the C library that Python lacks. The launcher imports this before every command, so it imports little."""

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_ASK_VERSION = _PATH_BENEATH = 1


def call(name: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    result: int = getattr(_LIBC, name)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def landlock_version() -> int:
    """0 if the kernel has none, or has it turned off."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def create_ruleset(attributes: bytes) -> int:
    return call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)


def add_rule(ruleset: int, attributes: bytes) -> None:
    call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, attributes, 0)


def restrict_self(ruleset: int) -> None:
    call("syscall", _RESTRICT_SELF, ruleset, 0)
