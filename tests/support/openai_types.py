"""Check a request's body against the types of the `openai` package. Unlike pydantic, it refuses unknown fields."""

import functools
import types
from collections.abc import Iterable
from typing import Annotated, Literal, Required, Union, get_args, get_origin, get_type_hints

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import response_create_params as responses
from typing_extensions import is_typeddict

from tests.support.rules import Invalid


def check(body, protocol, own_fields=()):
    """`own_fields` are those that a server other than OpenAI's has added."""
    kind = responses.ResponseCreateParamsStreaming if body.get("stream") else responses.ResponseCreateParamsNonStreaming
    if fault := _fault(body, CompletionCreateParamsStreaming if protocol == "chat" else kind, "body", own_fields):
        raise Invalid(fault)


@functools.cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _fault(value, kind, place, own):
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Required, Annotated):
        return _fault(value, arguments[0], place, own)
    if origin in (Union, types.UnionType):
        fits = any(not _fault(value, each, place, own) for each in arguments)
        return None if fits else f"{place} fits none of its types: {value!r:.300}"
    if is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        required = {name for name, each in fields.items() if get_origin(each) is Required}
        if wrong := (value.keys() - fields.keys() - set(own)) | (required - value.keys()):
            return f"{place} has unknown fields, or lacks some: {sorted(wrong)}"
        faults = (_fault(value[name], fields[name], f"{place}.{name}", own) for name in value if name in fields)
        return next(filter(None, faults), None)
    if origin in (list, Iterable) and isinstance(value, list):
        return next(filter(None, (_fault(each, arguments[0], f"{place}[]", own) for each in value)), None)
    if origin is Literal:
        fits = value in arguments
    else:
        fits = origin in (str, int, float, bool, dict, object, type(None)) and isinstance(value, origin)
    return None if fits else f"{place} is not {kind}: {value!r:.100}"
