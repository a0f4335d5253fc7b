"""A request's body. Each message is encoded once, and a request sends slices of those bytes."""

from collections.abc import AsyncIterator, Callable

import msgspec

from forkcli.protocol.blocks import Json
from forkcli.providers.history import History
from forkcli.providers.wire import in_pieces

Joint = Callable[[bytes, bytes], bytes]  # what goes between two encoded messages


def open_root(fields: Json, array: str, first: bytes) -> bytes:
    """A body up to the system prompt, which is the first item of the array that the messages go on with."""
    return msgspec.json.encode({key: value for key, value in fields.items() if value} | {array: []})[:-2] + first


def cache_key(history: History) -> str:
    """The same for a whole tree of agents, and after a resume."""
    return (history.start or history).digest.hex()[:32]


class Body:
    """It holds no copy of the history, so a thousand requests in flight share one."""

    def __init__(self, history: History, settings: Json, joint: Joint = lambda *_: b",") -> None:
        root, *messages = reversed(list(history.backwards()))
        self._parts = [root.encoded]
        for node in messages:
            before = self._parts[-1]
            self._parts += b"" if before.endswith(b"[") else joint(before, node.encoded), node.encoded
        self._parts.append(b"]," + msgspec.json.encode(settings)[1:])

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in in_pieces(self._parts):
            yield piece
