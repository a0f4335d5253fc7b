"""What all the protocols do alike: send a body without copying it, and read a stream of JSON events."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, cast

import msgspec

from forkcli.protocol.blocks import Json
from forkcli.protocol.limits import check_nesting
from forkcli.providers.provider import ModelError

# The longest silence before or in a reply. A server on this machine may queue requests and read prompts on a CPU.
SILENCE_SECONDS, LOCAL_SILENCE_SECONDS = 300, 3600
_PIECE = 1 << 16
_DECODER = msgspec.json.Decoder()
_DATA_LINE = re.compile(rb"\ndata:(.*\})[ \t\r]*$", re.MULTILINE)


def in_pieces(parts: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """Small parts are joined, to save system calls. A large one goes out as slices, which copy nothing."""
    small: list[bytes | memoryview] = []
    size = 0
    for part in parts:
        if len(part) < _PIECE:
            small.append(part)
            size += len(part)
        if size >= _PIECE or len(part) >= _PIECE:
            yield b"".join(small)
            small, size = [], 0
        for start in range(0, len(part), _PIECE) if len(part) >= _PIECE else ():
            yield cast(bytes, memoryview(part)[start : start + _PIECE])
    yield b"".join(small)


def events_in(lines: bytes) -> list[Json]:
    """Each event is one `data:` line."""
    return [_decode(data) for data in _DATA_LINE.findall(b"\n" + lines)]


def call_arguments(text: str) -> Json:
    try:
        arguments = json.loads(text, parse_constant=str)
        check_nesting([arguments])  # or the session could not be read again
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise ModelError("The model wrote a tool call that is not a JSON object.", "transient")
    return arguments


def _decode(data: bytes) -> Any:
    try:
        return _DECODER.decode(data)
    except (msgspec.DecodeError, UnicodeError):  # half of a surrogate pair, which only json takes
        return json.loads(data.decode(errors="replace"))
