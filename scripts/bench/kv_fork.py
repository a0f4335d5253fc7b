"""Children of one long parent on a local model: forkagent's engine beside llama.cpp's server asked naively.

Both get the same model, settings and Messages requests. The naive server keeps llama.cpp's own prompt caching.
"""

import argparse
import asyncio
import contextlib
import secrets
import statistics
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import anthropic

from forkcli.protocol import wording
from forkcli.protocol.blocks import Json, result_block, text_block
from forkcli.providers.local import Engine, LocalModel, llama, resolve, tiny

REPLY_TOKENS = 24


@dataclass(frozen=True)
class Figures:
    parent_tokens: int
    seconds: float  # until the last child has replied
    evaluated: int  # prompt tokens, by all children
    written: int
    parent_evaluated: int  # prompt tokens, when the parent goes on


@contextlib.asynccontextmanager
async def forking(model: LocalModel) -> AsyncIterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        engine = await Engine.start(model, Path(folder))
        try:
            yield engine.url, engine.key
        finally:
            await engine.close()


@contextlib.asynccontextmanager
async def naive(model: LocalModel) -> AsyncIterator[tuple[str, str]]:
    key = secrets.token_urlsafe()
    params = llama.parameters(str(model.path()), key, is_tiny=model.tiny)
    params.verbosity = 1
    server = llama.start(params)
    yield server.listening_address, key


def user(block: Json) -> Json:
    return {"role": "user", "content": [block]}


async def measure(url: str, key: str, children: int, lines: int) -> Figures:
    random = Random(0)
    ledger = "\n".join(f"Order {n} came to {random.randint(1000, 9999)} euros." for n in range(lines))
    tasks = [f"Calculate {random.randint(1000, 9999)} * {random.randint(10, 99)}" for _ in range(children)]
    parent = [user(text_block(f"{ledger}\nFork to check these orders."))]
    fork = {"type": "tool_use", "id": "call", "name": "fork", "input": {"prompts": tasks}}
    forked = [*parent, {"role": "assistant", "content": [fork]}]
    handover = [*forked, user(result_block("call", wording.FORKED))]
    report = wording.report([{"id": str(n), "status": "done", "message": "Done."} for n in range(1, children + 1)])

    async with anthropic.AsyncAnthropic(base_url=url, api_key=key, max_retries=0, timeout=None) as client:

        async def ask(messages: list[Json], max_tokens: int, **extra: Any) -> anthropic.types.Usage:
            request: Any = {"model": "local", "system": tiny.SYSTEM, "tools": tiny.TOOLS, "messages": messages}
            async with client.messages.stream(**request, max_tokens=max_tokens, extra_body=extra) as stream:
                return (await stream.get_final_message()).usage

        first = await ask(parent, 1)
        started = time.perf_counter()
        assignments = [user(text_block(wording.assignment(str(n), task))) for n, task in enumerate(tasks, 1)]
        usages = await asyncio.gather(*(ask([*handover, own], REPLY_TOKENS, new_child=True) for own in assignments))
        seconds = time.perf_counter() - started
        last = await ask([*forked, user(result_block("call", report))], 1)
    evaluated, written = sum(u.input_tokens for u in usages), sum(u.output_tokens for u in usages)
    return Figures(first.input_tokens, seconds, evaluated, written, last.input_tokens)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local:tiny")
    parser.add_argument("--children", type=int, default=8)
    parser.add_argument("--lines", type=int, default=127, help="of the parent's prompt, about 14 tokens each")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    model = resolve(options.model)
    model.fetch(lambda *_: None)
    ratios = []
    for _ in range(options.runs):
        seconds = []
        for server in (naive, forking):
            async with server(model) as (url, key):
                found = await measure(url, key, options.children, options.lines)
            seconds.append(found.seconds)
            print(
                f"{server.__name__:<8}{options.children} children of {found.parent_tokens} tokens: "
                f"{found.seconds:.1f} s, {found.evaluated} prompt tokens evaluated, {found.written} written; "
                f"the parent went on with {found.parent_evaluated} evaluated",
                flush=True,
            )
        ratios.append(seconds[0] / seconds[1])
    print(f"Forking is {statistics.median(ratios):.1f} times as fast (from {min(ratios):.1f} to {max(ratios):.1f}).")


if __name__ == "__main__":
    asyncio.run(main())
