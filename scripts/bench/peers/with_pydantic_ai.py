"""A fork as a pydantic-ai tool that runs the agent again on its own history. Nothing is saved."""

import asyncio
import sys
from collections.abc import AsyncIterable

from pydantic_ai import Agent, RunContext

agent = Agent("anthropic:claude-opus-5-6")


async def follow(_: RunContext, events: AsyncIterable) -> None:
    async for _event in events:
        pass


@agent.tool
async def fork(context: RunContext, prompts: list[str]) -> list[str]:
    runs = (agent.run(prompt, message_history=context.messages[:-1], event_stream_handler=follow) for prompt in prompts)
    return [run.output for run in await asyncio.gather(*runs)]


asyncio.run(agent.run(sys.stdin.read(), event_stream_handler=follow))
