"""A request's body. Each message is encoded once, and cache markers are spliced into those bytes as they are sent."""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass

import msgspec

from forkcli.protocol.blocks import NATIVE, THINKING, Block, text_block
from forkcli.protocol.records import Setup
from forkcli.providers.history import History
from forkcli.providers.wire import in_pieces

MAX_MARKERS = 4
_MARKER = b',"cache_control":{"type":"ephemeral"}'
_LAST_BLOCK_END = b"}]}"


@dataclass(frozen=True)
class MessagesEncoding:
    unsigned_thinking: bool = False  # the server signs none, and wants it back

    def root(self, setup: Setup) -> bytes:
        body = {
            "thinking": setup.thinking,
            "output_config": setup.effort and {"effort": setup.effort},
            "tools": setup.tools,
            "system": [text_block(setup.system)] if setup.system.strip() else None,
        }
        return msgspec.json.encode({key: value for key, value in body.items() if value})

    def message(self, role: str, content: list[Block], *, reasoning: bool) -> bytes:
        """The API refuses thinking that has no signature, or that ends a message."""
        kept = [
            {key: value for key, value in block.items() if key != NATIVE} if NATIVE in block else block
            for block in content
            if block["type"] not in THINKING
            or (reasoning and (self.unsigned_thinking or block.get("signature") or block.get("data")))
        ]
        while kept and kept[-1]["type"] in THINKING:
            kept.pop()
        return msgspec.json.encode({"role": role, "content": kept}) if kept else b""


ENCODING = MessagesEncoding()


def breakpoints(history: History) -> list[History]:
    """Where to put cache markers, the longest prefix first."""
    reply = history.last_reply
    wanted = [
        history,  # for this agent's next request
        history.before,  # where siblings part
        history.last_fork,  # for the parent, and for children of the same reply
        reply.before if reply else None,  # the request before this one, however many blocks ago
        history.start,  # for spawns and new sessions
    ]
    chosen = list(dict.fromkeys(node for node in wanted if node and (node.before or node.setup.system.strip())))
    return sorted(chosen[:MAX_MARKERS], key=lambda node: -node.length)


class Body:
    """It holds no copy of the history, so a thousand requests in flight share one."""

    def __init__(self, history: History, markers: Collection[History], max_tokens: int, **extra: object) -> None:
        self._history, self._markers = history, markers
        self.streams = max_tokens > 0  # with none, the request only renews the cache
        assert history.start
        self._opening = b'"messages":[' if history.start.encoded == b"{}" else b',"messages":['
        settings = {"max_tokens": max_tokens, "stream": self.streams, **extra}
        self._ending = b"]," + msgspec.json.encode(settings)[1:]

    def __deepcopy__(self, memo: object) -> "Body":
        """The SDK's cloud clients copy each request, and a long history would overflow the stack."""
        return self

    def __bytes__(self) -> bytes:
        return b"".join(self._parts())

    def __len__(self) -> int:
        joints = len(self._opening) + self._history.length - 2  # commas between messages; the root's closing brace goes
        return self._history.size + joints + len(_MARKER) * len(self._markers) + len(self._ending)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in in_pieces(self._parts()):
            yield piece

    def _parts(self) -> list[bytes | memoryview]:
        root, *messages = reversed(list(self._history.backwards()))
        parts = self._marked(root)
        parts[-1] = memoryview(parts[-1])[:-1]
        for node in messages:
            parts.append(self._opening if node.before is root else b",")
            parts += self._marked(node)
        return [*parts, self._ending]

    def _marked(self, node: History) -> list[bytes | memoryview]:
        if node not in self._markers:
            return [node.encoded]
        return [memoryview(node.encoded)[: -len(_LAST_BLOCK_END)], _MARKER, _LAST_BLOCK_END]
