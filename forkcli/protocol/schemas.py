"""Answers that must be JSON and fit a JSON Schema. jsonschema is slow to import, so that waits until it is used."""

import itertools
import re
import textwrap
from typing import Any

import msgspec

from forkcli.protocol.blocks import Json
from forkcli.protocol.limits import check_nesting

_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*)```", re.DOTALL | re.IGNORECASE)
_MOST_FAULTS = 5


class MisfitError(Exception):
    """Why an answer does not fit its schema."""


def problem_with(schema: Json) -> str:
    """Why the schema cannot be used, as the end of a sentence. Empty if it can."""
    from jsonschema import SchemaError
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema.get("$schema", ""), str):
        return "its $schema is not text."
    try:
        check_nesting([schema])
        _validator_class(schema).check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        _resolve_references(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        return f"{_fault(error)}."
    except Unresolvable as error:
        return f"the reference {error.ref!r} is not inside it, and nothing is fetched. Put that part under $defs."
    except RecursionError:
        return "it is nested too deeply."
    except ValueError as error:
        return f"an $id or $ref in it is malformed ({error})."
    return ""


def data_in(answer: str, schema: Json) -> Any:
    """The answer's JSON, which may stand in a code fence. Raises MisfitError."""
    from referencing import Registry

    if problem := problem_with(schema):  # it may have come from a session file or a database
        raise MisfitError(f"The schema cannot be used: {problem}")
    fenced = _FENCED.fullmatch(answer := answer.strip())
    validator = _validator_class(schema)(schema, registry=Registry())  # with an empty registry, nothing is fetched
    try:
        check_nesting([data := msgspec.json.decode(fenced[1] if fenced else answer)])
        faults = list(itertools.islice(validator.iter_errors(data), _MOST_FAULTS))
    except msgspec.DecodeError as error:
        raise MisfitError(f"The answer is not JSON alone ({error}).") from None
    except RecursionError:
        raise MisfitError("The answer is nested too deeply, or the schema refers to itself without end.") from None
    if faults:
        raise MisfitError(f"The answer does not fit the schema: {'; '.join(map(_fault, faults))}.")
    return data


def _validator_class(schema: Json) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, default=Draft202012Validator)


def _resolve_references(resource: Any, resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        for keyword in ("$ref", "$dynamicRef"):
            if isinstance(reference := resource.contents.get(keyword), str):
                resolver.lookup(reference)
    for part in resource.subresources():
        _resolve_references(part, resolver.in_subresource(part))


def _fault(error: Any) -> str:
    return f"at {error.json_path}, {textwrap.shorten(error.message, 300, placeholder=' …')}"
