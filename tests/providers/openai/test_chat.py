import pytest

from tests.support import Reply, call, tasks
from tests.support.openai_api import Refusal
from tests.support.openai_streams import signature

MUSING = [
    {"type": "thinking", "thinking": [{"type": "text", "text": "Musing."}]},
    {"type": "text", "text": "Splitting."},
]
DETAILS = [{"type": "reasoning.text", "index": 0, "text": "Musing.", "signature": "signed"}]


@pytest.mark.parametrize(
    ("model", "returned"),
    [
        ("lab", {"reasoning_content": "Musing."}),
        ("deepseek:deepseek-reasoner", {"reasoning_content": "Musing."}),
        ("mistral:magistral-medium-latest", {"content": MUSING}),
        ("openrouter:qwen/qwen3", {"reasoning_details": DETAILS}),
        ("gemini:gemini-4-argon", {}),
        ("groq:llama-3.3-70b-versatile", {}),
        ("azure:my-deployment", {}),
    ],
)
async def test_each_server_forks_and_gets_its_reasoning_back(desk, model, returned):
    desk.serve(openrouter={"protocol": "chat"})
    desk.script(
        main=[
            Reply("Splitting.", [("calculate", {"expression": "111 * 111"}), ("fork", {"prompts": tasks("sum", 2)})])
        ],
        sum=[lambda _, n: call("calculate", expression=f"{n} * 1001"), lambda request, _: request.results[0]],
    )
    outcome = await desk.ask(model=model)
    assert [child["message"] for child in desk.report()] == ["1001", "2002"]
    assert {(each.server, each.protocol) for each in desk.api.requests} == {(model.partition(":")[0], "chat")}
    reply = desk.of("TASK-sum-1")[0].raw["messages"][2]
    calls = reply.pop("tool_calls")
    assert reply == {"role": "assistant", "content": "Splitting."} | returned
    assert not model.startswith("gemini") or calls[1]["extra_content"] == signature("fork")
    bills = [request.bill for request in desk.api.requests]
    assert outcome.usage.cache_read_input_tokens == sum(bill.read for bill in bills) > 0
    assert outcome.usage.prompt_tokens == sum(bill.prompt for bill in bills)


async def test_a_call_id_that_a_server_repeats_still_forks_twice(desk):
    desk.script(main=[call("fork", prompts=["TASK-one"]), call("fork", prompts=["TASK-two"])])
    await desk.ask(model="lab")
    assert desk.of("TASK-one") and desk.of("TASK-two")


async def test_azure_runs_a_current_gpt_on_responses(desk):
    outcome = await desk.ask(model="azure:gpt-6.2-sol")
    assert outcome.cost_usd and [(each.server, each.protocol) for each in desk.api.asked] == [("azure", "responses")]


async def test_a_call_that_groq_could_not_parse_is_asked_for_again(desk):
    failures = [Refusal(body={"error": {"code": "tool_use_failed", "type": "invalid_request_error", "message": "No"}})]
    desk.script(main=[lambda *_: failures.pop() if failures else "whole"])
    assert (await desk.ask(model="groq:any")).text == "whole"


async def test_geminis_error_is_taken_out_of_its_array(desk):
    desk.script(main=[Refusal(status=400, body=[{"error": {"code": 400, "message": "Its own words"}}])])
    assert (await desk.ask(model="gemini:any")).reason.endswith("answered 400: Its own words.")


@pytest.mark.parametrize("model", ["lab", "gateway:any"])
async def test_a_call_that_the_token_limit_cut_is_not_run(desk, model):
    cut = [Reply(calls=[("write_file", {"path": "half", "content": "x"})], stop="max_tokens")]
    desk.script(main=[lambda *_: cut.pop() if cut else "whole"])
    assert (await desk.ask(model=model, yes=True)).text == "whole" and not (desk.work / "half").exists()
