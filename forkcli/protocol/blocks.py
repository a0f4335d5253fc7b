"""Content blocks, kept as the Messages API spells them."""

from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]
Block = Json

THINKING = ("thinking", "redacted_thinking")
NATIVE = "native"  # in a block of a reply: what a server of another protocol sent with it, and wants back


def clean(text: str) -> str:
    """Replace lone surrogates, which can be neither saved, printed nor sent."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clean_json(value: Any) -> Any:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, list):
        return [clean_json(item) for item in value]
    if isinstance(value, dict):
        return {clean(key): clean_json(item) for key, item in value.items()}
    return value


def text_block(text: str) -> Block:
    return {"type": "text", "text": clean(text)}


def result_block(call: str, content: str | list[Block], *, error: bool = False) -> Block:
    block: Block = {"type": "tool_result", "tool_use_id": call, "content": clean_json(content) or "(no output)"}
    return block | {"is_error": True} if error else block


def calls_in(content: Iterable[Block]) -> list[Block]:
    return [block for block in content if block["type"] == "tool_use"]


def text_of(content: str | Iterable[Block]) -> str:
    """The words in some content, tool results included; thinking and calls are left out."""
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, map(_words, content)))


def _words(block: Block) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "tool_result":
            return text_of(block.get("content") or "")
        case "image" | "document" as kind:
            return f"[{kind}]"
    return ""
