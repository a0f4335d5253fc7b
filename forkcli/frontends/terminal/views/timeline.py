"""Saved records as the stream that a listener once had: replies come in pieces again."""

import heapq
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from forkcli.protocol.events import Delta, PromptCounted, RequestSent
from forkcli.protocol.records import Charge, Event, Message, Record, Usage

PIECES = 80  # of one reply, at most
UNTIMED_SECONDS = 2.0  # for an imported reply, which does not say when it began

Timed = tuple[float, Event]


def timeline(records: Sequence[Record]) -> Iterator[Timed]:
    """Each event with its time. Time never runs back, and the records keep their order."""
    saved: list[Timed] = []
    streams: list[Iterator[Timed]] = []
    latest: dict[str, float] = {}
    billed: dict[str, Usage] = {}
    clock = min((record.time for record in records), default=0.0)
    for record in records:
        if isinstance(record, Charge) and record.purpose == "turn":
            billed[record.agent] = replace(record.usage, output_tokens=0)
        if isinstance(record, Message):
            clock = max(clock, record.time)
            if record.kind == "reply":
                began = clock - UNTIMED_SECONDS if record.started is None else record.started
                began = max(began, latest.get(record.agent, clock))
                if began < clock:
                    streams.append(_pieces(record, billed.pop(record.agent, Usage()), began, clock))
            latest[record.agent] = clock
        elif agent := getattr(record, "agent", None):
            clock = max(clock, record.time)
            if agent not in latest or getattr(record, "status", None):
                latest[agent] = clock
        saved.append((clock, record))
    return heapq.merge(saved, *streams, key=lambda timed: timed[0])


def _pieces(reply: Message, usage: Usage, began: float, ended: float) -> Iterator[Timed]:
    yield began, RequestSent(agent=reply.agent, time=began)
    yield began, PromptCounted(agent=reply.agent, usage=usage, time=began)
    words: list[tuple[Literal["text", "thinking", "call"], str]] = []
    size = max(sum(len(block.get("text") or block.get("thinking") or "") for block in reply.content) // PIECES, 1)
    piece = re.compile(rf".{{1,{size}}}\S{{0,20}}\s*", re.DOTALL)
    for block in reply.content:
        if block["type"] == "tool_use":
            words.append(("call", block["name"]))
        elif block["type"] == "thinking":
            words += [("thinking", text) for text in piece.findall(block.get("thinking", ""))]
        elif block["type"] == "text":
            words += [("text", "\n")] if any(kind == "text" for kind, _ in words) else []
            words += [("text", text) for text in piece.findall(block["text"])]
    for index, (kind, text) in enumerate(words, 1):
        at = began + (ended - began) * index / (len(words) + 1)
        if at < ended:
            yield at, Delta(agent=reply.agent, kind=kind, text=text, time=at)
