"""Messages to chat completions and back. llama.cpp speaks both, but only the latter lets a request choose its slot."""

import json
import secrets
from collections.abc import Iterator

from forkcli.protocol import wording
from forkcli.protocol.blocks import Block, Json, calls_in, text_of

STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens"}


def to_chat(request: Json) -> Json:
    messages = [{"role": "system", "content": text_of(request["system"])}] if request.get("system") else []
    for message in request["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        messages += [_reply(blocks)] if message["role"] == "assistant" else _input(blocks)
    functions = [
        {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool["input_schema"]}
        for tool in request.get("tools", ())
    ]
    chat = {"messages": messages, "max_tokens": int(request["max_tokens"])}
    if functions:
        chat["tools"] = [{"type": "function", "function": function} for function in functions]
    if request.get("tool_choice", {}).get("type") == "none":
        chat["tool_choice"] = "none"
    return chat


def sibling_of(chat: Json) -> Json:
    """From a child's first request, one like those that its siblings will send."""
    return chat | {"messages": [*chat["messages"][:-1], {"role": "user", "content": wording.assignment("?", "?")}]}


def _reply(blocks: list[Block]) -> Json:
    message: Json = {"role": "assistant", "content": text_of(blocks)}
    if thinking := "".join(block["thinking"] for block in blocks if block["type"] == "thinking"):
        message["reasoning_content"] = thinking
    if calls := calls_in(blocks):
        message["tool_calls"] = [
            {"id": c["id"], "type": "function", "function": {"name": c["name"], "arguments": json.dumps(c["input"])}}
            for c in calls
        ]
    return message


def _input(blocks: list[Block]) -> Iterator[Json]:
    for block in blocks:
        if block["type"] == "tool_result":
            yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text_of([block])}
    if text := text_of(block for block in blocks if block["type"] != "tool_result"):
        yield {"role": "user", "content": text}


class Reply:
    """Turns the chunks of a chat completion into the events of a message."""

    def __init__(self, model: str, prompt_tokens: int, evaluated_before: int) -> None:
        """`evaluated_before` counts tokens that were put in the cache for this request, and so are no cache reads."""
        self.stop_reason = ""
        self.output_tokens = 0
        self._model = model
        self._prompt_tokens = prompt_tokens
        self._evaluated_before = evaluated_before
        self._read: int | None = None
        self._index = -1
        self._open: str | int | None = None  # the kind of the open block, or the index of its call

    def feed(self, chunk: Json) -> Iterator[Json]:
        if self._read is None:
            self._read = max(0, chunk["prompt_progress"]["cache"] - self._evaluated_before)
            message = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant", "content": []}
            yield {"type": "message_start", "message": message | {"model": self._model, "usage": self._usage()}}
        elif "prompt_progress" in chunk:
            yield {"type": "ping"}
        if usage := chunk.get("usage"):
            self.output_tokens = usage["completion_tokens"]
        for choice in chunk["choices"]:
            yield from self._delta(choice["delta"])
            if reason := choice["finish_reason"]:
                self.stop_reason = STOP_REASONS.get(reason, "end_turn")

    def finish(self) -> Iterator[Json]:
        yield from self._close()
        delta = {"stop_reason": self.stop_reason, "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": self._usage()}
        yield {"type": "message_stop"}

    def _delta(self, delta: Json) -> Iterator[Json]:
        if thinking := delta.get("reasoning_content"):
            yield from self._start("thinking", {"type": "thinking", "thinking": "", "signature": ""})
            yield self._piece({"type": "thinking_delta", "thinking": thinking})
        if text := delta.get("content"):
            yield from self._start("text", {"type": "text", "text": ""})
            yield self._piece({"type": "text_delta", "text": text})
        for call in delta.get("tool_calls") or ():
            function = call.get("function", {})
            block = {"type": "tool_use", "id": call.get("id"), "name": function.get("name"), "input": {}}
            yield from self._start(call["index"], block)
            if arguments := function.get("arguments"):
                yield self._piece({"type": "input_json_delta", "partial_json": arguments})

    def _start(self, key: str | int, block: Block) -> Iterator[Json]:
        if key != self._open:
            yield from self._close()
            self._open = key
            self._index += 1
            yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _piece(self, delta: Json) -> Json:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def _close(self) -> Iterator[Json]:
        if self._open is not None:
            yield {"type": "content_block_stop", "index": self._index}

    def _usage(self) -> Json:
        read = self._read or 0
        return {
            "input_tokens": self._prompt_tokens - read,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": 0,
            "output_tokens": self.output_tokens,
        }
