"""A calculator agent that forks: `python scripts/calculator_fork_agent.py "Fork for 12 * 34 and 56 / 7."`"""

import asyncio
import sys

from forkcli.api import open_session


# fmt: off
def add(a: int | float, b: int | float) -> float: return a + b
def subtract(a: int | float, b: int | float) -> float: return a - b
def multiply(a: int | float, b: int | float) -> float: return a * b
def divide(a: int | float, b: int | float) -> float: return a / b
# fmt: on


async def main(prompt: str) -> None:
    async with open_session(tools=[add, subtract, multiply, divide], builtin_tools=["fork"]) as session:
        session.follow(lambda event: event["type"] == "agent" and print(f"child {event['agent']}: {event['task']}"))
        print((result := await session.ask(prompt)).text or result.error)


asyncio.run(main(" ".join(sys.argv[1:])))
