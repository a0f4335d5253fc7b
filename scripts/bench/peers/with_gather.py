"""A fork as a bare asyncio.gather over the SDK's streaming helper. Nothing is saved."""

import asyncio
import json
import sys

import anthropic

TOOLS = [{"name": "fork", "input_schema": {"type": "object"}}]


async def main() -> None:
    client = anthropic.AsyncAnthropic()

    async def ask(messages: list) -> anthropic.types.Message:
        async with client.messages.stream(
            model="claude-opus-5-6", max_tokens=4096, tools=TOOLS, messages=messages
        ) as stream:
            return await stream.get_final_message()

    history = [{"role": "user", "content": sys.stdin.read()}]
    call = (await ask(history)).content[0]
    history.append(
        {"role": "assistant", "content": [{"type": "tool_use", "id": call.id, "name": "fork", "input": call.input}]}
    )

    def answered(text: str) -> list:
        return [
            *history,
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": text}]},
        ]

    replies = await asyncio.gather(*(ask(answered(prompt)) for prompt in call.input["prompts"]))
    await ask(answered(json.dumps([reply.content[0].text for reply in replies])))


asyncio.run(main())
