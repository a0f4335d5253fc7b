"""Another program's content blocks, rebuilt as ones that the Messages API accepts."""

import base64
import re

from forkcli.images import image_block
from forkcli.protocol import limits
from forkcli.protocol.blocks import Block, text_block, text_of
from forkcli.protocol.errors import ToolError
from forkcli.store.importers.lenient_json import key, mapping, objects, parts, plain_text, string
from forkcli.store.importers.transcript import ImportReport

_ILLEGAL = re.compile(r"[^a-zA-Z0-9_-]")
_TEXTS = ("text", "input_text", "output_text", "refusal")
_IMAGES = ("image", "image_url", "input_image")
_LONGEST_NAME = 64


class BlockConverter:
    def __init__(self, report: ImportReport) -> None:
        self._report = report
        self._ids: dict[str, int] = {}  # the call ids in use, each with how often it has occurred

    def of_reply(self, block: Block) -> Block | None:
        """Thinking loses its signature: it is for replay, and can never be sent."""
        if block["type"] == "tool_use":
            return self._call(block)
        if block["type"] in ("thinking", "redacted_thinking"):
            if (thinking := string(block.get("thinking"))).strip():
                return {"type": "thinking", "thinking": thinking}
            self._report.left_out("encrypted thought")
            return None
        return self._text(block)

    def of_user(self, block: Block) -> Block | None:
        return self._image(block) if block["type"] in _IMAGES else self._text(block)

    def output(self, result: Block) -> str | list[Block]:
        """A tool result's content. The API allows only text in an error."""
        content = [block for part in parts(result.get("content")) if (block := self.of_user(part))]
        plain = result.get("is_error") is True or all(block["type"] == "text" for block in content)
        return text_of(content) if plain else content

    def _call(self, block: Block) -> Block:
        arguments = block.get("input")
        if not isinstance(arguments, dict):
            arguments = {} if arguments in (None, "") else {"input": arguments}
        limits.check_nesting([arguments])  # arguments that came as a JSON string have not been checked yet
        name = _ILLEGAL.sub("_", string(block.get("name")))[:_LONGEST_NAME] or "unnamed"
        return {"type": "tool_use", "id": self._fresh_id(key(block.get("id"))), "name": name, "input": arguments}

    def _fresh_id(self, given: str) -> str:
        chosen = stem = _ILLEGAL.sub("_", given.partition("|")[0])[: _LONGEST_NAME - 8] or "call"
        while chosen in self._ids:
            self._ids[stem] += 1
            chosen = f"{stem}_{self._ids[stem]}"
        self._ids[chosen] = 1
        self._report.repaired("call id", chosen != given)
        return chosen

    def _text(self, block: Block) -> Block | None:
        kind = string(block["type"])
        if kind in _TEXTS:
            text = string(block.get("text") or block.get("refusal"))
            return text_block(text) if text.strip() else None
        self._report.repaired("foreign block{s} turned into text")
        return text_block(_note(kind, block))

    def _image(self, block: Block) -> Block:
        source, link = mapping(block.get("source")), block.get("image_url")
        url = string(mapping(link).get("url") or link or source.get("url"))
        if url and not url.startswith("data:"):
            self._report.left_out("linked image")
            return text_block(f"[An image was linked here: {url[:500]}]")
        try:
            return image_block(base64.b64decode(url.partition(",")[2] or string((source or block).get("data"))))
        except (ValueError, ToolError):
            self._report.left_out("unreadable image")
            return text_block("[An image that cannot be read was here.]")


def _note(kind: str, block: Block) -> str:
    """Text to put in place of a block that cannot be sent."""
    source = mapping(block.get("source"))
    if kind == "document" and source.get("type") == "text" and (text := string(source.get("data"))).strip():
        return text
    if (
        kind in ("document", "search_result")
        and (text := plain_text(source.get("content") or block.get("content"))).strip()
    ):
        return text
    if kind.endswith("tool_use"):
        return f"[The server ran {string(block.get('name'))[:100]} on {str(block.get('input'))[:1000]}]"
    found = [f"{string(each.get('title'))} {string(each.get('url'))}".strip() for each in objects(block.get("content"))]
    about = "; ".join(filter(None, found)) or plain_text(block.get("content")) or string(block.get("tool_name"))
    about = about or string(block.get("title")) or string(block.get("text"))
    label = f"{kind[:60] or 'unknown'} block"
    return f"[{label}: {about[:2000]}]" if about else f"[{label}]"
