"""Anthropic Messages JSON: a list of messages, or a request body."""

from forkcli.protocol.blocks import Json
from forkcli.store.importers.lenient_json import parts, plain_text, string, usage
from forkcli.store.importers.transcript import ImportReport, Transcript, Turn


def read(body: Json, messages: list[Json], report: ImportReport) -> Transcript:
    turns: list[Turn] = []
    report.left_out("system prompt", bool(body.get("system")))
    for message in messages:
        role, content = message.get("role"), parts(message.get("content"))
        if role in ("user", "human"):
            turns.append(Turn("prompt", content))
        elif role == "assistant":
            model = string(message.get("model") or body.get("model"))
            turns.append(Turn("reply", [], model=model, usage=usage(message.get("usage"))))
            for block in content:
                if block["type"] != "compaction":
                    turns[-1].content.append(block)
                elif (summary := plain_text(block.get("content"))).strip():  # it replaces all that came before it
                    turns += [Turn("summary", parts(summary)), Turn("reply", [], model=model)]
        else:
            report.left_out("system prompt" if role == "system" else "unknown line")
    return Transcript("anthropic", turns)
