"""The real engine, asked through the real SDK."""

import asyncio
import os
import signal
import sys
from pathlib import Path
from typing import Any

import anthropic
import pytest
from anthropic.types import Message

from forkcli.protocol import wording
from forkcli.protocol.blocks import Json, result_block, text_block
from forkcli.protocol.errors import BadInputError
from forkcli.providers.local import Engine, LocalModel, resolve, tiny

OWNER = """
import asyncio, pathlib, sys
from forkcli.providers.local import Engine, resolve

async def main():
    engine = await Engine.start(resolve("local:tiny"), pathlib.Path(sys.argv[1]))
    print(engine.process.pid, engine.url, flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


def user(block: Json) -> Json:
    return {"role": "user", "content": [block]}


async def ask(engine: Engine, messages: list[Json], max_tokens: int = 200, key: str = "", **extra: Any) -> Message:
    request: Any = {"model": "local", "system": [text_block(tiny.SYSTEM)], "tools": tiny.TOOLS, "messages": messages}
    async with (
        anthropic.AsyncAnthropic(base_url=engine.url, api_key=key or engine.key, max_retries=0) as client,
        client.messages.stream(**request, max_tokens=max_tokens, extra_body=extra) as stream,
    ):
        return await stream.get_final_message()


async def test_children_read_their_parents_prefix_and_so_does_the_parent(engine: Engine) -> None:
    history = [user(text_block("Fork to calculate 812 * 77, 9001 / 17 and 5 + 66."))]
    parent = await ask(engine, history)
    call = parent.content[0]
    assert call.type == "tool_use"
    tasks: Any = call.input["prompts"]
    history.append({"role": "assistant", "content": [call.to_dict()]})
    handover = [*history, user(result_block(call.id, wording.FORKED))]
    assignments = [user(text_block(wording.assignment(str(n), task))) for n, task in enumerate(tasks, 1)]
    children = await asyncio.gather(*(ask(engine, [*handover, own], new_child=True) for own in assignments))
    back = await ask(engine, [*history, user(result_block(call.id, "[]"))], max_tokens=1)

    expressions = [child.content[0].to_dict()["input"] for child in children]
    assert expressions == [{"expression": text} for text in ("812 * 77", "9001 / 17", "5 + 66")]
    # A reply's last token is written and never evaluated.
    held = parent.usage.input_tokens + parent.usage.output_tokens - 1
    assert parent.usage.cache_read_input_tokens == 0
    assert all((reply.usage.cache_read_input_tokens or 0) >= held for reply in (*children, back))
    assert back.stop_reason == "max_tokens"


async def test_a_cold_prefix_is_evaluated_once_for_more_requests_than_slots(engine: Engine) -> None:
    shared = "The same long story, told to all. " * 20
    prompts = [[user(text_block(f"{shared}{n}"))] for n in range(engine.slots + 4)]
    usages = [reply.usage for reply in await asyncio.gather(*(ask(engine, prompt, 1) for prompt in prompts))]
    first, *others = sorted(usages, key=lambda usage: -usage.input_tokens)
    assert first.cache_read_input_tokens == 0
    assert first.input_tokens > 160
    assert max(usage.input_tokens for usage in others) < 10


async def test_nested_children_that_outnumber_the_slots_evaluate_only_their_own_tasks(engine: Engine) -> None:
    async def agent(history: list[Json], depth: int) -> list[int]:
        """The tokens evaluated by each request in this agent's tree, its own first."""
        reply = await ask(engine, history, 1)
        history = [*history, {"role": "assistant", "content": [text_block("Split.")]}]
        tasks = [user(text_block(f"Part {n} of level {depth}.")) for n in range(4 * (depth < 2))]
        below = await asyncio.gather(*(agent([*history, task], depth + 1) for task in tasks))
        after = [await ask(engine, [*history, user(text_block("All are in."))], 1)] if below else []
        return [each.usage.input_tokens for each in (reply, *after)] + [count for tree in below for count in tree]

    root, *others = await agent([user(text_block("The same long story, told to all. " * 20))], 0)
    assert root > 160
    assert len(others) == 25
    assert max(others) < 30


async def test_a_wrong_key_and_a_long_prompt_are_refused(engine: Engine) -> None:
    with pytest.raises(anthropic.AuthenticationError):
        await ask(engine, [user(text_block("Hello"))], key="wrong")
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        await ask(engine, [user(text_block("7" * engine.context))])


async def test_any_gguf_is_served_with_its_own_template(tiny_model: LocalModel, tmp_path: Path) -> None:
    engine = await Engine.start(resolve(f"local:{tiny_model.path()}"), tmp_path)
    try:
        reply = await ask(engine, [user(text_block("Tell me a long story."))], max_tokens=4)
    finally:
        await engine.close()
    assert engine.context == 8192
    assert [block.type for block in reply.content] == ["text"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("kept", "complaint"), [(0, "is not a GGUF file"), (100, "cannot load"), (5_000_000, "corrupted or incomplete")]
)
async def test_a_bad_gguf_is_a_sentence(tiny_model: LocalModel, tmp_path: Path, kept: int, complaint: str) -> None:
    bad = tmp_path / "bad.gguf"
    with tiny_model.fetch(print).open("rb") as whole:
        bad.write_bytes(whole.read(kept))
    with pytest.raises(BadInputError, match=complaint):
        await Engine.start(resolve(f"local:{bad}"), tmp_path)


@pytest.mark.usefixtures("tiny_model")
async def test_the_engine_is_out_of_reach_of_ctrl_c_and_dies_with_its_owner(tmp_path: Path) -> None:
    owner = await asyncio.create_subprocess_exec(sys.executable, "-c", OWNER, tmp_path, stdout=asyncio.subprocess.PIPE)
    assert owner.stdout
    try:
        pid, url = (await owner.stdout.readline()).decode().split()
        assert os.getsid(int(pid)) != os.getsid(owner.pid)
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        writer.write(b"HEAD / HTTP/1.1\r\nHost: engine\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
    finally:
        owner.send_signal(signal.SIGKILL)
        await owner.wait()
    assert await reader.read() == b""  # The connection is kept alive for as long as the engine is.
    writer.close()
    assert list(tmp_path.iterdir()) == []
