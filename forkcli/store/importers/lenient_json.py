"""Read fields of another program's JSON. A value of the wrong type reads as empty, so callers need no checks."""

import json
from datetime import UTC, datetime

from forkcli.protocol.blocks import Block, Json, clean_json
from forkcli.protocol.records import Usage

_MAX_NUMBER = 10**12


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def key(value: object) -> str:
    """An id, which some programs write as a number."""
    return str(value) if isinstance(value, str | int) else ""


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def number(value: object) -> int:
    value = embedded_json(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < _MAX_NUMBER else 0


def usage(counts: object, *names: str) -> Usage | None:
    """`names` are the other program's words for the fields of `Usage`, in order."""
    found = [number(mapping(counts).get(name)) for name in names or Usage.__struct_fields__]
    return Usage(*found) if any(found) else None


def timestamp(value: object) -> float:
    """An ISO date, or seconds or milliseconds since 1970. 0 where it is none of these."""
    if isinstance(value, int | float) and 0 < value < _MAX_NUMBER * 100:
        return value / 1000 if value > _MAX_NUMBER / 10 else value
    try:
        when = datetime.fromisoformat(string(value))
        return max(when.replace(tzinfo=when.tzinfo or UTC).timestamp(), 0)
    except (ValueError, OverflowError):
        return 0


def parts(content: object) -> list[Block]:
    """A message's content as a list of blocks, none of them checked yet."""
    items = content if isinstance(content, list) else [] if content is None else [content]
    return [_part(item) for item in items if item is not None]


def _part(item: object) -> Block:
    if isinstance(item, dict) and ("type" in item or "text" in item):
        return item if "type" in item else item | {"type": "text"}
    return {"type": "text", "text": item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)}


def plain_text(content: object) -> str:
    return "\n".join(filter(None, (string(part.get("text")) for part in parts(content))))


def embedded_json(text: object) -> object:
    """Parse a string that holds JSON. Any other value is returned as it is."""
    try:
        return clean_json(json.loads(text, strict=False)) if isinstance(text, str) else text
    except (ValueError, RecursionError):
        return text


def call(identity: object, name: object, arguments: object) -> Block:
    return {"type": "tool_use", "id": identity, "name": name, "input": arguments}


def result(identity: object, content: object, *, error: object = False) -> Block:
    return {"type": "tool_result", "tool_use_id": identity, "content": content, "is_error": error is True}


def thinking_block(text: object) -> Block:
    return {"type": "thinking", "thinking": text}
