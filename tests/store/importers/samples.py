"""Small transcripts in each format, and the pieces to write more."""

import base64
import io
import json

from PIL import Image

from forkcli.store import loading


def png(size=(8, 8)):
    Image.new("RGB", size, "teal").save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def text(words, kind="text"):
    return {"type": kind, "text": words}


def use(call, name="Bash", **arguments):
    return {"type": "tool_use", "id": call, "name": name, "input": arguments}


def result(call, content="ok", **more):
    return {"type": "tool_result", "tool_use_id": call, "content": content, **more}


def stamp(second):
    return f"2026-03-01T10:{second // 60:02}:{second % 60:02}.000Z"


def line(uuid, parent, kind, at=0, **more):
    return {"uuid": uuid, "parentUuid": parent, "type": kind, "sessionId": "s1", "timestamp": stamp(at), **more}


def user(uuid, parent, content, **more):
    return line(uuid, parent, "user", message={"role": "user", "content": content}, **more)


def assistant(uuid, parent, block, reply=None, model="claude-x", **more):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
    message = {"id": reply or uuid, "role": "assistant", "model": model, "content": [block], "usage": usage}
    return line(uuid, parent, "assistant", message=message, **more)


def sidechain(agent, task, at=0, *steps):
    blocks = steps or [text(f"{agent} is done")]
    own = {"isSidechain": True, "agentId": agent}
    return [
        user(f"{agent}0", None, task, at=at, **own),
        *(
            assistant(f"{agent}{n}", f"{agent}{n - 1}", block, at=at + 5 * n, **own)
            for n, block in enumerate(blocks, 1)
        ),
    ]


def wrapped(payload, kind="response_item"):
    return {"timestamp": stamp(0), "type": kind, "payload": payload}


def said(role, words):
    return {"type": "message", "role": role, "content": [text(words, "input_text")]}


def entry(name, parent, role, content, **more):
    return {"type": "message", "id": name, "parentId": parent, "message": {"role": role, "content": content, **more}}


def tool_call(call, arguments, name="lookup"):
    return {"id": call, "type": "function", "function": {"name": name, "arguments": arguments}}


PROMPT = "Count the files in Süd \u2028 \x85 please"
PATCH = {"filePath": "a.py", "structuredPatch": [{"oldStart": 1, "newStart": 1, "lines": ["-old", "+new"]}]}
SAMPLES = {
    "claude-code": [
        {"type": "permission-mode"},
        user("u1", None, [text(PROMPT), {"type": "image", "source": {"type": "base64", "data": png()}}]),
        assistant("a1", "u1", {"type": "thinking", "thinking": "Hm.", "signature": "theirs"}, "m1", at=1),
        assistant("a2", "a1", use("c1", "Agent", prompt="Look"), "m1", at=2),
        *sidechain("kid", "Look", 3),
        user("r1", "a2", [result("c1", [text("three")])], at=9, toolUseResult={"agentId": "kid", **PATCH}),
        assistant("a3", "r1", text("There are three."), at=10),
    ],
    "codex": [
        wrapped({"id": "r1", "cwd": "/w", "base_instructions": {"text": "You are Codex."}}, "session_meta"),
        wrapped(said("user", PROMPT)),
        wrapped({"type": "reasoning", "summary": [text("Hm.", "summary_text")], "encrypted_content": "x"}),
        wrapped({"type": "function_call", "name": "bash", "call_id": "c1", "arguments": '{"command": "touch ran"}'}),
        wrapped({"type": "function_call_output", "call_id": "c1", "output": "three"}),
        wrapped({"type": "token_count", "info": {"last_token_usage": {"input_tokens": 9}}}, "event_msg"),
        wrapped(said("assistant", "There are three.")),
    ],
    "pi": [
        {"type": "session", "version": 3, "id": "p1", "cwd": "/w"},
        entry("e1", None, "user", PROMPT),
        entry("e2", "e1", "assistant", [{"type": "toolCall", "id": "c|fc", "name": "bash", "arguments": {"a": 1}}]),
        entry("e3", "e2", "toolResult", [text("three")], toolCallId="c|fc"),
        entry("e4", "e3", "assistant", [text("There are three.")], usage={"input": 4, "cost": {"total": 0.5}}),
    ],
    "openai": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": PROMPT},
        {"role": "assistant", "content": None, "tool_calls": [tool_call("c1", '{"a": 1}')]},
        {"role": "tool", "tool_call_id": "c1", "content": "three"},
        {"role": "assistant", "content": "There are three."},
    ],
    "anthropic": [
        {"role": "user", "content": [text(PROMPT) | {"cache_control": {"type": "ephemeral"}}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, use("c1")]},
        {"role": "user", "content": [result("c1", "three")]},
        {"role": "assistant", "content": "There are three."},
    ],
}


def save(path, lines):
    """A list as JSON Lines, or as an array if it is one of chat messages."""
    path.parent.mkdir(parents=True, exist_ok=True)
    whole = isinstance(lines, dict) or "role" in lines[0]
    path.write_text(json.dumps(lines) if whole else "".join(json.dumps(each) + "\n" for each in lines))
    return path


class Imported:
    def __init__(self, path):
        saved = loading.load(path)
        self.records, self.session, self.told = saved.records, saved.session, " ".join(saved.warnings)
        self.messages = self.session.path(self.session.main)
        self.story = [(each.kind, each.text) for each in self.messages]
        self.texts = [each.text for each in self.messages]
        self.calls = [call for each in self.messages for call in each.calls]
