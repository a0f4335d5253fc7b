"""A tool's input schema as the API accepts it. One that it refuses would block every request of the session."""

import hashlib
import re
from dataclasses import dataclass

from forkcli.protocol.blocks import Json, clean_json

LONGEST_NAME = 64
_PROPERTY = re.compile(rf"[a-zA-Z0-9_.-]{{1,{LONGEST_NAME}}}")


@dataclass(frozen=True)
class Inputs:
    schema: Json
    originals: dict[str, str]  # the server's name for each property that was renamed

    def for_server(self, given: Json) -> Json:
        return {self.originals.get(name, name): value for name, value in given.items()}


def adapt(schema: Json) -> Inputs | None:
    """None if it is not a plain object."""
    if schema.get("type", "object") != "object" or {"oneOf", "anyOf", "allOf"} & set(schema):
        return None
    schema = clean_json(schema) | {"type": "object"}
    if not _is_valid(schema):
        schema = _loosened(schema)
    properties, renamed = schema.get("properties", {}), dict[str, str]()
    for name in sorted(refused_names(schema)):
        legal = re.sub(r"[^a-zA-Z0-9_.-]+", "_", name).strip("_")
        taken = legal in properties or legal in renamed.values()
        renamed[name] = marked(legal, name) if taken or not _PROPERTY.fullmatch(legal) else legal
    if renamed:
        schema["properties"] = {
            renamed.get(name, name): _with_original(name, each) if name in renamed else each
            for name, each in properties.items()
        }
        schema["required"] = [renamed.get(name, name) for name in schema.get("required", [])]
    return Inputs(schema, {new: old for old, new in renamed.items()})


def refused_names(schema: Json) -> list[str]:
    return [name for name in schema.get("properties") or {} if not _PROPERTY.fullmatch(name)]


def marked(name: str, identity: object) -> str:
    """With a suffix that is the same in every run."""
    return f"{name[: LONGEST_NAME - 9]}_{hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]}"


def _with_original(name: str, schema: Json | bool) -> Json | bool:
    """The signs that were dropped may carry the meaning, as in `Started<` and `Started>`."""
    if isinstance(schema, bool):
        return schema
    return schema | {"description": f"`{name}`. {schema.get('description', '')}".strip()}


def _is_valid(schema: object) -> bool:
    from jsonschema import Draft202012Validator

    return bool(Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema))


def _loosened(schema: Json) -> Json:
    """Without the keywords that are in an older draft's spelling. The server still checks what it is sent."""
    kept = {key: value for key, value in schema.items() if _is_valid({key: value})}
    for key in ("properties", "$defs", "definitions"):
        if key not in kept and isinstance(schema.get(key), dict):
            kept[key] = {name: _loosened(each) if isinstance(each, dict) else {} for name, each in schema[key].items()}
    if "items" not in kept and isinstance(schema.get("items"), dict):
        kept["items"] = _loosened(schema["items"])
    return kept
