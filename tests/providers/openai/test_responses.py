import json

import pytest

from forkcli.protocol import operations as ops
from forkcli.providers.openai.responses_request import ResponsesEncoding
from tests.support import Reply, call, eventually, filler, openai_types, tasks
from tests.support.clock import let_pass, run_warped
from tests.support.openai_api import SOL, SOL_PRICE, Refusal, input_dollars
from tests.support.rules import Invalid

WIDE = Reply(filler(2000), calls=[("fork", {"prompts": tasks("part", 10)})])


def warmings(desk):
    return [request for request in desk.api.requests if request.warming]


async def test_a_fork_warms_the_shared_prefix_once_and_its_bill_is_reported(desk):
    desk.script(main=[WIDE])
    outcome = await desk.ask(f"TASK-main {filler(20_000)}", model=SOL, effort="high")
    (warming,), children = warmings(desk), desk.of("TASK-part")
    assert len(children) == 10 and all(child.bill.read == warming.bill.prompt for child in children)
    assert desk.of("TASK-main")[1].bill.read == warming.bill.read == desk.api.requests[0].bill.prompt
    assert warming.raw["reasoning"] == {"summary": "auto", "effort": "high"}
    output = sum(request.bill.output for request in desk.api.requests) * SOL_PRICE["output"] / 1e6
    assert outcome.cost_usd == pytest.approx(input_dollars(desk.api.requests) + output)


@pytest.mark.parametrize(
    "fork", [call("fork", prompts=tasks("part", 3)), Reply(filler(2000), [("fork", {"prompts": ["TASK-part"]})])]
)
async def test_nothing_is_warmed_for_a_short_addition_or_a_single_child(desk, fork):
    desk.script(main=[fork])
    assert (await desk.ask(f"TASK-main {filler(60_000)}", model=SOL)).status == "done" and not warmings(desk)


async def test_children_still_share_the_prefix_if_warming_is_refused(desk, monkeypatch):
    answer = desk.api._answer

    async def without_prewarm(request, writer):
        if "prompt_cache_options" not in request.raw:
            return await answer(request, writer)
        return writer.write(b"HTTP/1.1 400 -\r\ncontent-length: 0\r\n\r\n")

    monkeypatch.setattr(desk.api, "_answer", without_prewarm)
    desk.script(main=[WIDE])
    assert (await desk.ask(model=SOL)).status == "done"
    assert sum(child.bill.written_5m > 1000 for child in desk.of("TASK-part")) == 1


async def test_output_goes_back_as_it_came_and_after_a_resume_is_read_from_the_cache(desk):
    desk.script(main=[Reply("Let me see.", [("calculate", {"expression": "6 * 7"})]), "42"])
    outcome = await desk.ask(model=SOL)
    await desk.ask("TASK-next", resume=outcome.session)
    first, second, third = desk.api.asked
    assert third.raw["input"][2:5] == first.output and third.raw["input"][6:8] == second.output
    assert third.bill.read == second.bill.prompt


async def test_each_message_is_encoded_once(desk, monkeypatch):
    encoded, encode = [], ResponsesEncoding.message
    monkeypatch.setattr(
        ResponsesEncoding, "message", lambda *given, **more: encoded.append(given) or encode(*given, **more)
    )
    desk.script(main=[WIDE])
    await desk.ask("TASK-main THE-LONG-HISTORY", model=SOL)
    assert sum("THE-LONG-HISTORY" in str(each) for each in encoded) == 1 and len(desk.api.asked) == 12


def test_a_waiting_parent_renews_its_entry(desk):
    async def scenario():
        async with desk.chat(model=SOL) as chat:
            chat.say("TASK-main")
            await eventually(lambda: [agent.status for agent in chat.session.agents.values()] == ["waiting"] * 2)
            await let_pass(chat, 45 * 60, step=15)
            chat.post(ops.Tell("1", "Go on."))
            await chat.settled()

    desk.script(main=[call("fork", prompts=["TASK-part"])], part=[call("receive", timeout_s=86_400)])
    run_warped(desk, scenario())
    first, second = desk.of("TASK-main")
    assert second.bill.read == first.bill.prompt and len(warmings(desk)) == 2


@pytest.mark.parametrize(
    "failure",
    [
        Reply("Oops", status=500),
        Refusal(status=429, body={"error": {"code": "slow_down", "message": "Slow down"}}),
        Refusal(body={"type": "error", "code": "server_error", "message": "Oops"}),
        Refusal(body={"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Oops"}}}),
    ],
)
async def test_a_passing_failure_is_retried(desk, failure):
    failures = [failure]
    desk.script(main=[lambda *_: failures.pop() if failures else "whole"])
    assert (await desk.ask(model=SOL)).text == "whole" and len(desk.api.asked) == 2


@pytest.mark.parametrize(("model", "fault"), [(SOL, "drop"), (SOL, "cut"), ("lab", "cut")])
async def test_a_stream_that_breaks_before_its_count_is_billed_by_estimate(desk, model, fault):
    failures = [Reply("HALF-SAID " * 40, fault=fault)]
    desk.script(main=[lambda *_: failures.pop() if failures else "whole"])
    assert (await desk.ask(model=model)).text == "whole" and "HALF-SAID" not in desk.api.asked[1].everything
    broken, whole = desk.session.charges
    assert broken.estimated and not whole.estimated and broken.usage.output_tokens > 20
    assert broken.usage.prompt_tokens == pytest.approx(whole.usage.prompt_tokens, rel=0.5)


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (Refusal(status=429, body={"error": {"type": "insufficient_quota", "message": "Check billing"}}), "billing"),
        (Reply("Incorrect key: key-of-openai", status=401), "Check OPENAI_API_KEY"),
        (Reply("Moved", status=307, headers="location: /elsewhere\r\n"), "307"),
        (Refusal(body={"type": "response.output_item.done"}), "expected protocol"),
        (Reply("No.", stop="refusal"), "refused"),
    ],
)
async def test_a_lasting_failure_is_explained_and_not_retried(desk, failure, said):
    desk.script(main=[failure])
    outcome = await desk.ask(model=SOL)
    assert said in outcome.reason and "key-of-openai" not in outcome.reason and len(desk.api.asked) == 1


async def test_refused_reasoning_is_left_out_with_the_ids_that_need_it(desk):
    refusal = Refusal(status=400, body={"error": {"code": "invalid_encrypted_content", "message": "No"}})
    desk.script(
        main=[
            Reply("Hm.", [("calculate", {"expression": "1"})]),
            lambda r, _: refusal if "rs_" in str(r.raw) else "whole",
        ]
    )
    assert (await desk.ask(model=SOL)).text == "whole"
    assert desk.api.asked[-1].raw["input"][2] == {
        "type": "message",
        "role": "assistant",
        "phase": "commentary",
        "content": "Hm.",
    }


async def test_an_older_model_gets_a_cache_key_and_no_breakpoints(desk):
    desk.script(main=[WIDE])
    outcome = await desk.ask(model="openai:gpt-4o")
    assert len({request.raw["prompt_cache_key"] for request in desk.api.requests}) == 1 and not warmings(desk)
    sent = json.dumps(desk.api.asked[-1].raw)
    assert "prompt_cache_breakpoint" not in sent and '"include"' not in sent and outcome.cost_usd


@pytest.mark.parametrize(
    "wrong", [{"max_tokens": 5}, {"store": "no"}, {"input": [{"type": "function_call", "name": "a"}]}]
)
def test_the_check_against_openais_types_refuses_a_wrong_body(wrong):
    openai_types.check(body := {"model": "m", "input": [{"role": "user", "content": "Hello"}]}, "responses")
    with pytest.raises(Invalid):
        openai_types.check(body | wrong, "responses")
