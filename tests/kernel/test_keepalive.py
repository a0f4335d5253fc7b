import pytest

from forkcli.protocol import operations as ops
from tests.support import call, eventually, filler
from tests.support.clock import let_pass, run_warped


def wait_on_a_child(desk, steps, minutes):
    """The child waits for word from the user, so no request is open while the clock runs."""
    desk.script(main=steps, slow=[call("receive", timeout_s=86_400)])

    async def scenario():
        async with desk.chat() as chat:
            chat.say("TASK-main\n" + filler(20_000))
            await eventually(lambda: [agent.status for agent in desk.session.agents.values()] == ["waiting"] * 2)
            await let_pass(chat, minutes * 60)
            chat.post(ops.Tell("1", "Go on"))
            return await chat.settled()

    return run_warped(desk, scenario())


@pytest.mark.parametrize(
    "steps",
    [
        [call("fork", prompts=["TASK-slow"])],
        [call("fork", prompts=["TASK-slow"], history="none")],
        [call("fork", prompts=["TASK-slow"], background=True), call("join")],
        [call("fork", prompts=["TASK-slow"], background=True), "I will wait."],
    ],
)
def test_a_parent_that_waits_twenty_minutes_still_reads_its_history_from_the_cache(desk, steps):
    outcome = wait_on_a_child(desk, steps, 20)
    refreshes = [
        request for request in desk.api.requests if request.warming and "TASK-slow" not in "".join(request.told)
    ]
    assert len(refreshes) == 4 and all(request.bill.read > 20_000 for request in [*refreshes, desk.of("TASK-main")[-1]])
    assert outcome.cost_usd == pytest.approx(sum(request.bill.dollars for request in desk.api.requests))


def test_refreshing_stops_once_it_has_cost_as_much_as_a_miss_and_the_expiry_is_reported(desk):
    wait_on_a_child(desk, [call("fork", prompts=["TASK-slow"], history="none")], 130)
    charges = [charge for charge in desk.session.charges if charge.agent == "main"]
    assert sum(charge.purpose == "refresh" for charge in charges) == 24 and "expired" in charges[-1].miss
