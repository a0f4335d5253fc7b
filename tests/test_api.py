import asyncio
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest

from forkcli.api import BadInputError, open_session
from tests.support import Reply, call, eventually, tasks

ROOT = Path(__file__).parents[1]


def test_the_calculator_agent_forks_with_its_own_tools(desk):
    sums = {1: call("multiply", a=123456789123, b=1000001), 2: call("divide", a=12345, b=451341)}
    desk.script(
        main=[call("fork", prompts=tasks("sum", 2)), lambda *_: " and ".join(c["message"] for c in desk.report())],
        sum=[lambda _, n: sums[n], lambda request, _: request.results[0]],
    )
    script = ROOT / "scripts/calculator_fork_agent.py"
    done = subprocess.run(
        [sys.executable, script, "TASK-main"], cwd=desk.work, capture_output=True, text=True, check=True
    )
    assert done.stdout == "child 1: TASK-sum-1\nchild 2: TASK-sum-2\n123456912579789123 and 0.027351824895145798\n"
    assert [tool["name"] for tool in desk.api.asked[0].body["tools"]] == [
        "fork",
        "add",
        "subtract",
        "multiply",
        "divide",
    ]
    assert len(script.read_text().splitlines()) < 25 and script.read_text() in (ROOT / "docs/python.md").read_text()


async def test_a_function_is_described_by_its_signature_and_its_failures_go_to_the_model(desk):
    async def weather(city: str, unit: Literal["C", "F"] = "C") -> dict[str, str]:
        """Today's weather."""
        return {"sky": {"Oslo": "grey"}[city], "unit": unit}

    calls = [("weather", arguments) for arguments in ({"city": "Oslo"}, {"city": "Rome"}, {"town": "Oslo"})]
    desk.script(main=[Reply(calls=[*calls, ("bash", {"command": "true"})])])
    async with open_session(tools=[weather], builtin_tools=[], folder=desk.work) as session:
        await session.ask("TASK-main")
    (tool,) = desk.api.asked[0].body["tools"]
    assert (tool["description"], tool["input_schema"]["required"]) == ("Today's weather.", ["city"])
    found, failed, malformed, withheld = desk.api.asked[1].results
    assert (found, failed) == ('{"sky":"grey","unit":"C"}', "KeyError: 'Rome'")
    assert "town" in malformed and "no tool 'bash'" in withheld


async def test_forks_run_side_by_side_and_each_result_has_its_own_cost(desk):
    desk.script(part=[lambda _, n: Reply(f"ANSWER-{n}", until=lambda: len(desk.of("TASK-part")) == 2)])
    async with open_session(folder=desk.work) as session:
        events = []
        unfollow = session.follow(events.append)
        await session.ask("TASK-main")
        unfollow()
        second = await session.ask("TASK-next")
        branches = [await session.fork(2) for _ in range(2)]
        results = await asyncio.gather(*(each.ask(task) for each, task in zip(branches, tasks("part", 2), strict=True)))
    assert second.cost_usd == pytest.approx(desk.api.asked[1].bill.dollars)
    assert [result.text for result in results] == ["ANSWER-1", "ANSWER-2"] and "TASK-next" not in desk.api.asked[
        -1
    ].everything
    assert "".join(event["text"] for event in events if event["type"] == "delta") == "finished"
    assert (events[-1]["type"], events[-1]["status"]) == ("status", "done")


async def test_cancelling_stops_the_work_which_can_be_finished_later(desk):
    desk.script(main=[lambda *_: Reply("slow", seconds=60) if len(desk.api.asked) == 1 else "LATER"])
    async with open_session(folder=desk.work) as session:
        asking = asyncio.create_task(session.ask("TASK-main"))
        await eventually(lambda: desk.api.asked)
        with pytest.raises(BadInputError, match="already at work"):
            await session.ask("TASK-next")
        asking.cancel()
        await asyncio.wait([asking])
    async with open_session(session.path, folder=desk.work) as session:
        assert (await session.ask()).text == "LATER"


def untyped(x):
    return x


@pytest.mark.parametrize(
    "options, said",
    [
        ({"tools": [untyped]}, "needs a type"),
        ({"tools": [lambda: 1]}, "name"),
        ({"builtin_tools": ["frok"]}, "frok"),
        ({"budget": -1}, "budget"),
        ({"mode": "all"}, "mode"),
        ({"folder": "missing"}, "not a folder"),
    ],
)
async def test_bad_options_are_named(desk, options, said):
    with pytest.raises(BadInputError, match=said):
        async with open_session(**options):
            pass


async def test_a_check_and_a_schema_hold_for_one_prompt(desk):
    desk.script(main=["seven", '{"n": 7}'])
    async with open_session(folder=desk.work) as session:
        result = await session.ask("TASK-main", check="true", schema={"type": "object", "required": ["n"]})
        assert (result.data, result.check) == ({"n": 7}, "passed") and (await session.ask("TASK-more")).data is None
        with pytest.raises(BadInputError, match="usable JSON Schema"):
            await session.ask("TASK-main", schema={"type": "wrong"})


async def test_rivals_are_weighed_and_a_child_is_merged_and_undone(desk):
    write = lambda _, n: call("write_file", path=f"{n}.txt", content="x\n")
    desk.script(way=[write], main=[call("fork", prompts=["TASK-way-9"], merge=False)])
    async with open_session(folder=desk.work) as session:
        rivals = await session.try_ways(["TASK-way-1", "TASK-way-2"], check="test -f 2.txt")
        assert [(each.files, each.check) for each in rivals] == [(("1.txt",), "failed"), (("2.txt",), "passed")]
        await session.pick(rivals[1])
        await session.ask("TASK-main")
        assert "+++ b/9.txt" in await session.diff("3") and [path.name for path in desk.work.iterdir()] == ["2.txt"]
        await session.merge("3")
        assert desk.read("9.txt") == "x\n" and await session.undo("3") == ("9.txt",)
