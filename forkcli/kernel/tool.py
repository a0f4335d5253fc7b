"""What the kernel needs to know of a tool."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import msgspec

from forkcli.protocol.agent import Agent
from forkcli.protocol.blocks import Block, Json
from forkcli.protocol.errors import ToolError
from forkcli.protocol.limits import check_nesting
from forkcli.protocol.records import TodoItem

_KINDS_OF = {list: {"array"}, dict: {"object"}, bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}}


class Phase(IntEnum):
    """The order in which the calls of one reply run."""

    ORDINARY = 0  # once, before any child starts, so that children see the results
    FORK = 1  # all together
    LAST = 2


@dataclass(frozen=True)
class Call:
    agent: Agent
    id: str


@dataclass
class Result:
    content: str | list[Block]
    error: bool = False
    denied: bool = False  # the error is that the call was not allowed
    # These are saved in one record with the result, so that a crash cannot separate them.
    collects: tuple[str, ...] = ()  # the ended children that it reports
    takes: tuple[int, ...] = ()  # the mail that it delivers
    diff: str = ""
    seen: dict[str, str] = field(default_factory=dict)
    changed: tuple[str, ...] = ()
    todo: tuple[TodoItem, ...] | None = None


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    """The base of a tool's arguments."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type
    run: Callable[[Call, Any], Awaitable[Result]]
    # Raises ToolError to refuse. Until it has passed, the call counts as not started.
    permit: Callable[[Call, Any], Awaitable[None]] | None = None
    phase: Phase = Phase.ORDINARY
    repeatable: bool = False  # after a crash it is run again, not reported as of unknown outcome
    parallel: bool = False  # may run beside its neighbours
    schema: Json | None = None  # by default, made from `arguments`

    def definition(self) -> Json:
        return {"name": self.name, "description": self.description, "input_schema": self.schema or self._schema()}

    def parse(self, given: Json) -> Any:
        if self.schema or any(isinstance(value, str) and value[:9].lstrip()[:1] in "[{" for value in given.values()):
            given = _unquoted(given, self.schema or self._schema())
        if self.schema is None:
            given = {key: value for key, value in given.items() if value is not None}
        try:
            return msgspec.convert(given, self.arguments, strict=False)
        except msgspec.ValidationError as error:
            raise ToolError(f"Bad arguments for {self.name}: {error}.") from None

    def _schema(self) -> Json:
        _, parts = msgspec.json.schema_components([self.arguments], ref_template="#/$defs/{name}")
        whole = parts.pop(self.arguments.__name__)
        properties = {name: _plain(schema, parts) for name, schema in whole["properties"].items()}
        return {"type": "object", "properties": properties, "required": whole["required"]}


def _unquoted(given: Json, schema: Json) -> Json:
    """Models often send a list or an object as a string of JSON. It is decoded where a string cannot be meant."""
    decoded = dict(given)
    for name, value in given.items():
        if isinstance(value, str):
            kinds = _kinds(schema.get("properties", {}).get(name), schema)
            if "string" not in kinds:
                with contextlib.suppress(ValueError, RecursionError, msgspec.DecodeError):
                    check_nesting([meant := msgspec.json.decode(value)])
                    if kinds & _KINDS_OF.get(type(meant), set()):
                        decoded[name] = meant
    return decoded


def _kinds(schema: object, root: Json) -> set[str]:
    """The JSON types that a schema allows. Where it does not say, a string is one."""
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        schema, root = (root.get("$defs") or root.get("definitions") or {}).get(reference.rpartition("/")[2]), {}
    if not isinstance(schema, dict):
        return {"string"}
    if kind := schema.get("type"):
        return {kind} if isinstance(kind, str) else set(kind)
    return {kind for each in schema.get("anyOf") or schema.get("oneOf") or [None] for kind in _kinds(each, root)}


def _plain(schema: Json, parts: Json) -> Json:
    """With one type for each value, since strict servers know no `anyOf`, and without the patterns that llama.cpp
    refuses. Where a string or a number will do, the model is told of the string, and may still send either."""
    if "$ref" in schema:  # not every server follows a reference
        schema = {key: value for key, value in parts[schema["$ref"].rpartition("/")[2]].items() if key != "title"}
        return schema | {"properties": {name: _plain(each, parts) for name, each in schema["properties"].items()}}
    schema = {key: value for key, value in schema.items() if key != "pattern" and (key != "default" or value)}
    if choices := [_plain(each, parts) for each in schema.pop("anyOf", []) if each != {"type": "null"}]:
        return schema | next((each for each in choices if each.get("type") == "string"), choices[0])
    if "enum" in schema:
        schema["type"] = "string"
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _plain(schema[key], parts)
    return schema
