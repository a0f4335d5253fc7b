"""Going on with an import. The desk fails any test in which the API refuses a request."""

import json

import pytest

from forkcli.protocol import wording
from forkcli.store import loading
from tests.store.importers.samples import SAMPLES, save
from tests.support import Driver, rules


def notices(request):
    return sum(block.get("text") == wording.IMPORTED for _, block in rules.prompt(request.body))


@pytest.mark.parametrize("name", SAMPLES)
async def test_it_goes_on_in_a_copy_with_this_machines_tools_and_one_notice(desk, name):
    before = (source := save(desk.root / "talk", SAMPLES[name])).read_bytes()
    own = (await desk.ask("TASK-next", source)).session
    await desk.ask("TASK-last", own)
    first, second = desk.api.asked
    assert source.read_bytes() == before and loading.is_own(own) and second.extends(first)
    assert first.told[-2:] == [wording.IMPORTED, "TASK-next"] and notices(second) == 1
    assert desk.session.bill.cost_usd == pytest.approx(first.bill.dollars + second.bill.dollars)
    assert "fork" in [tool["name"] for tool in first.body["tools"]]
    assert not any(block.get("type") == "thinking" for _, block in rules.prompt(first.body))


@pytest.mark.parametrize("at", range(1, 5))
async def test_a_branch_at_any_message_is_told_too(desk, at):
    source = save(desk.root / "talk", SAMPLES["claude-code"])
    for path in (source, (await desk.ask("TASK-next", source)).session):
        async with desk.runtime() as runtime:
            chat = Driver(await runtime.branch(loading.load(path).session, at))
            chat.say("TASK-branch")
            assert (await chat.settled()).status == "done" and notices(desk.api.asked[-1]) == 1


async def test_a_foreign_call_never_runs(desk):
    source = save(desk.root / "talk", SAMPLES["codex"][:4])
    async with desk.chat(source, yes=True) as chat:
        chat.go_on()
        await chat.settled()
        await chat.rewind(2, files=False)
        chat.go_on()
        await chat.settled()
    assert [(request.failed, notices(request)) for request in desk.api.asked] == [(True, 1)] * 2
    assert not (desk.work / "ran").exists()


def test_the_commands_take_a_transcript_before_and_after_its_import(desk):
    source = save(desk.work / "talk.jsonl", [*SAMPLES["claude-code"], {"type": "novelty"}])
    assert "kid is done" in desk.cli("replay", source).out
    run = desk.cli("import", "talk.jsonl", "--json")
    assert (run.result["text"], run.result["cost_usd"]) == ("There are three.", 0) and "1 unknown line" in run.err
    assert desk.show(run.result["session"]) | {"id": ""} == desk.show(source) | {"id": ""}
    (listed,) = json.loads(desk.cli("list", "KID IS", "--folder", ".", "--json").out)
    assert (listed["source"]["format"], listed["session"]) == ("claude-code", run.result["session"])
    assert desk.run("TASK-next", "-c")["session"] == listed["session"]
    assert desk.cli("rm", source).code == 2 and source.exists()
    assert desk.cli("rm", listed["id"]).code == 0 and json.loads(desk.cli("list", "--json").out) == []
