"""The events that are shown and not saved. A listener gets these and the records, in one stream."""

from collections.abc import Callable
from typing import Literal

from forkcli.protocol.records import Event, Usage

DeltaKind = Literal["text", "thinking", "call"]


class RequestSent(Event, frozen=True, kw_only=True, tag="request"):
    """A request goes out. Deltas from an earlier attempt are void."""

    agent: str


class PromptCounted(Event, frozen=True, kw_only=True, tag="reading"):
    """The server has counted the prompt of the request in flight."""

    agent: str
    usage: Usage


class Delta(Event, frozen=True, kw_only=True, tag="delta"):
    """A piece of the reply being written. For a call, the text is the tool's name."""

    agent: str
    kind: DeltaKind
    text: str


class Retrying(Event, frozen=True, kw_only=True, tag="retry"):
    """A request failed and will be sent again. Its deltas are void."""

    agent: str
    reason: str
    seconds: float
    attempt: int


class ToolOutput(Event, frozen=True, kw_only=True, tag="tool_output"):
    """A piece of what a running command prints."""

    agent: str
    call: str
    text: str


class Progress(Event, frozen=True, kw_only=True, tag="progress"):
    """How far a map has come. `ended` includes `failed`."""

    agent: str
    call: str
    ended: int
    failed: int
    total: int


class Note(Event, frozen=True, kw_only=True, tag="note"):
    """A word to the user, which the model does not see."""

    text: str
    level: Literal["info", "warning", "error"] = "info"


Listener = Callable[[Event], None]
