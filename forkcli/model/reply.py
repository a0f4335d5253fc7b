"""Put a reply together from the events of its stream."""

import itertools
import json
from collections.abc import Callable
from typing import Literal

from forkcli.protocol.blocks import THINKING, Block, Json, calls_in, clean, clean_json
from forkcli.protocol.errors import ForkagentError
from forkcli.protocol.events import DeltaKind
from forkcli.protocol.limits import check_nesting
from forkcli.protocol.records import Usage

Trouble = Literal["passing", "unreachable", "busy", "too long", "thinking", "image", "final"]

_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class ModelError(ForkagentError):
    def __init__(self, text: str, trouble: Trouble = "final", retry_after: float | None = None) -> None:
        super().__init__(text)
        self.trouble, self.retry_after = trouble, retry_after


class Reply:
    def __init__(
        self,
        on_counted: Callable[[Usage], None] = lambda _: None,
        on_begun: Callable[[], None] = lambda: None,
        on_delta: Callable[[DeltaKind, str], None] = lambda *_: None,
    ) -> None:
        self._on_counted, self._on_begun, self._on_delta = on_counted, on_begun, on_delta
        self._blocks: dict[int, tuple[Block, list[str]]] = {}
        self._counts: Json = {}
        self.complete = False
        self.stop = ""
        self.content: list[Block] = []

    @property
    def usage(self) -> Usage:
        """The server's count. It gives none for the output of a stream that broke, so that is estimated."""
        counts = {name: self._counts.get(name) or 0 for name in Usage.__struct_fields__}
        if self._counts and not self.stop:
            written = sum(len(piece) for _, pieces in self._blocks.values() for piece in pieces)
            counts["output_tokens"] = max(counts["output_tokens"], written // 4)
        return Usage(**counts)

    @property
    def searches(self) -> int:
        return int(self._counts.get("server_tool_use", {}).get("web_search_requests") or 0)

    @property
    def text(self) -> str:
        """What has been written so far."""
        return clean("".join("".join(pieces) for block, pieces in self._blocks.values() if block["type"] == "text"))

    @property
    def has_calls(self) -> bool:
        return bool(calls_in(block for block, _ in self._blocks.values()))

    def feed(self, events: list[Json]) -> None:
        """Deltas that arrived together are shown as one, so the further behind we are, the less each costs."""
        for index, run in itertools.groupby(events, lambda e: e["index"] if e["type"] == "content_block_delta" else -1):
            if index < 0:
                for event in run:
                    self._take(event)
            else:
                self._extend(*self._blocks[index], [event["delta"] for event in run])

    def _extend(self, block: Block, pieces: list[str], deltas: list[Json]) -> None:
        if piece := "".join([delta.get(_FIELDS.get(delta["type"], ""), "") for delta in deltas]):
            pieces.append(piece)
            if block["type"] in ("text", "thinking"):
                self._on_delta(block["type"], clean(piece))
        if block["type"] == "thinking":
            block["signature"] = block.get("signature", "") + "".join(delta.get("signature", "") for delta in deltas)

    def _take(self, event: Json) -> None:
        match event["type"]:
            case "content_block_start":
                if not self._blocks:
                    self._on_begun()
                block = {key: value for key, value in event["content_block"].items() if value is not None}
                self._blocks[event["index"]] = (block, [block.get("text") or block.get("thinking") or ""])
                if block["type"] == "tool_use":
                    self._on_delta("call", clean(block["name"]))
            case "message_start":
                self._count(event["message"])
                self._on_counted(self.usage)
            case "message_delta":
                self._count(event)
                self.stop = event["delta"].get("stop_reason") or self.stop
            case "message_stop":
                self._finish()

    def take_whole(self, message: Json) -> None:
        """For an answer that was not streamed."""
        self._count(message)
        self._on_begun()
        self.content, self.stop, self.complete = clean_json(message["content"]), message["stop_reason"], True

    def _count(self, carrier: Json) -> None:
        self._counts.update((name, count) for name, count in (carrier.get("usage") or {}).items() if count is not None)

    def _finish(self) -> None:
        for block, pieces in self._blocks.values():
            whole = "".join(pieces)
            if block["type"] in ("text", "thinking"):
                block[block["type"]] = whole
            elif whole and self.stop not in ("max_tokens", "model_context_window_exceeded", "refusal"):
                block["input"] = _arguments(whole)
            elif block["type"] == "tool_use":
                block.setdefault("input", {})
            if block["type"] != "text" or whole.strip():
                self.content.append(clean_json(block))
        while self.content and self.content[-1]["type"] in THINKING:
            self.content.pop()
        self.complete = True


def _arguments(text: str) -> Json:
    try:
        arguments = json.loads(text, parse_constant=str)
        check_nesting([arguments])  # or the session could not be read again
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise ModelError("The model wrote a tool call that is not a JSON object.", "passing")
    return arguments
