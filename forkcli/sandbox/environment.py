"""The variables that the programs we start may have. Every such environment begins as `inherited()`."""

import contextlib
import ctypes
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

_PR_SET_DUMPABLE = 4
_NON_INTERACTIVE = {
    "PAGER": "cat", "GIT_PAGER": "cat", "EDITOR": "false", "VISUAL": "false", "GIT_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0", "TERM": "dumb", "NO_COLOR": "1", "PYTHONUNBUFFERED": "1",
}  # fmt: skip
_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|WEBHOOK|COOKIE|CONNECTION_?STRING|_PWD$|^(BW|OP)_SESSION"
    r"|(TOKEN|KEY|PASS|AUTH|AUTHORIZATION)S?\d*(_|$)|(^|_)(PAT|DSN|JWT|BEARER|CREDS|PW)(_|$)"
    r"|^GIT_CONFIG_(COUNT|VALUE_|PARAMETERS)",  # they often carry a header, and git fails if only some are set
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"://[^\s/:@]*:[^\s@]+@|https?://[^\s/@]+@|(password|token|secret|api[_-]?key)=|authorization[:=]|PRIVATE KEY-----",
    re.IGNORECASE,
)

# One set for the process, since its environment is one too.
_keys = {"FORKAGENT_DATABASE", "AWS_BEARER_TOKEN_BEDROCK"}


def guard_keys(names: Iterable[str]) -> None:
    """Keep these variables, and the keys that we always know of, from every program that we start."""
    _keys.update(names)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # there is no /proc to read them from
            _erase_keys_from_proc()
        # Only root can now read our memory, where the keys still are.
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4)


def inherited() -> dict[str, str]:
    """This process's environment, without API keys or the URL of the jobs database."""
    return {name: value for name, value in os.environ.items() if not _is_key(name)}


def for_commands() -> dict[str, str]:
    """With pagers, editors and prompts turned off, as nobody is there to answer them."""
    return inherited() | _NON_INTERACTIVE


def without_secrets(variables: Mapping[str, str], passed: Collection[str]) -> dict[str, str]:
    """For a confined command, which runs unasked. `passed` names the exceptions that the user has made."""
    return {
        name: value
        for name, value in variables.items()
        if name in passed or not (_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))
    }


def _is_key(name: str) -> bool:
    return name.startswith("ANTHROPIC_") or name in _keys


def _erase_keys_from_proc() -> None:
    """/proc shows the memory that held the environment at the start, whatever has been set or unset since."""
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    address, end = map(int, fields[47:49])  # env_start and env_end in proc(5)
    for entry in ctypes.string_at(address, end - address).split(b"\0"):
        if _is_key(name := os.fsdecode(entry.partition(b"=")[0])):
            if name in os.environ:
                os.putenv(name, os.environ[name])  # the C library now points to a copy
            ctypes.memset(address, 0, len(entry))
        address += len(entry) + 1
