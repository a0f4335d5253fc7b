"""What a `local:tiny` session is frozen with, and the chat template that its adapter was trained on."""

import json
from pathlib import Path

from forkcli.protocol import wording
from forkcli.protocol.blocks import Json

ADAPTER = Path(__file__).with_name("tiny-adapter.gguf")

SYSTEM = "You are forkagent. Your tools are fork and calculate."

TOOLS: tuple[Json, ...] = (
    {
        "name": "fork",
        "description": "Start a copy of yourself for each prompt. They work side by side, and their answers come back.",
        "input_schema": {
            "type": "object",
            "properties": {"prompts": {"type": "array", "items": {"type": "string"}}},
            "required": ["prompts"],
        },
    },
    {
        "name": "calculate",
        "description": "Work out an arithmetic expression.",
        "input_schema": {
            "type": "object",
            "properties": {"expression": {"type": "string"}},
            "required": ["expression"],
        },
    },
)


def chat_template() -> str:
    """The Jinja template, told the fixed sentences around a fork so that it can leave them out."""
    opening, _, before_task = wording.assignment("\0", "").partition("\0")
    phrases = {
        "forked": wording.FORKED,
        "assignment": opening,
        "before_task": before_task,
        "next_stage": wording.next_stage(""),
    }
    settings = "".join(f"{{%- set {name} = {json.dumps(text)} -%}}\n" for name, text in phrases.items())
    return settings + Path(__file__).with_name("tiny.jinja").read_text()
