import json

import pytest

from tests.support import Reply, call, eventually, filler, tasks

SLOW = Reply("slow " * 50, seconds=60, deltas=5000)


def states(desk):
    return {agent.id: agent.status for agent in desk.session.agents.values()}


async def test_only_a_childs_last_message_returns(desk):
    sums = {1: "1234231 * 1234231", 2: "12345 / 451341"}
    desk.script(
        main=[call("fork", prompts=tasks("sum", 2)), "Both are in."],
        sum=[lambda _, n: call("calculate", expression=sums[n]), lambda request, _: request.results[0]],
    )
    assert (await desk.ask()).text == "Both are in."
    assert desk.report() == [
        {"id": "1", "status": "done", "message": "1523326161361"},
        {"id": "2", "status": "done", "message": "0.027351824895145798"},
    ]
    assert '"calculate"' not in desk.of("TASK-main")[1].everything


async def test_a_childs_request_is_its_parents_plus_results_and_its_own_task(desk):
    calls = [("join", {}), ("fork", {"prompts": tasks("part", 2)}), ("calculate", {"expression": "111 * 111"})]
    desk.script(main=[Reply(calls=calls)])
    await desk.ask(effort="high")
    parent, child = desk.of("TASK-main")[0], desk.of("TASK-part-2")[0]
    assert child.extends(parent) and child.body["messages"][1]["content"][0]["type"] == "thinking"
    assert all(child.body[key] == parent.body[key] for key in ("model", "tools", "thinking", "output_config"))
    joined, forked, calculated = child.results
    assert "parent's" in joined and "now a child" in forked and calculated == "12321"
    assert "child 2" in child.said and "then stop" in child.said and "TASK-part-1" not in child.said


async def test_two_fork_calls_in_one_reply_run_together(desk):
    both = Reply(calls=[("fork", {"prompts": ["TASK-part-1"]}), ("fork", {"prompts": ["TASK-part-2"]})])
    desk.script(main=[both], part=[call("barrier", name="met", parties=2)])
    await desk.ask()
    assert [json.loads(result)[0]["id"] for result in desk.of("TASK-main")[1].results] == ["1", "2"]
    assert not any(request.failed for request in desk.of("TASK-part"))


async def test_each_child_gets_a_true_status_and_keeps_what_it_wrote(desk):
    limited = Reply(status=429, headers="retry-after-ms: 1\r\n")
    replies = {1: "fine", 2: Reply(), 3: Reply("half ", stop="max_tokens"), 4: limited, 5: Reply("No", stop="refusal")}
    desk.script(main=[call("fork", prompts=tasks("part", 5))], part=[lambda _, n: replies[n]] * 9)
    await desk.ask()
    assert desk.statuses() == ["done", "failed", "failed", "failed", "failed"]
    _, empty, cut, refused_for_load, _ = (child["message"] for child in desk.report())
    assert "without an answer" in empty and cut.startswith("half half") and "429" in refused_for_load


async def test_a_background_child_is_joined_without_polling(desk):
    release = lambda: len(desk.of("TASK-main")) == 3
    desk.script(
        main=[call("fork", prompts=["TASK-long"], background=True), call("join", timeout_s=0.01), call("join")],
        long=[
            Reply(
                "LONG", until=lambda: release() and desk.of("TASK-main")[2].finished and desk.session.main.started_calls
            )
        ],
    )
    await desk.ask()
    assert desk.statuses(turn=2)[0] in ("queued", "running")
    assert desk.report(turn=3) == [{"id": "1", "status": "done", "message": "LONG"}]
    assert len(desk.of("TASK-main")) == 4


async def test_join_first_returns_with_one_and_kill_stops_a_subtree(desk):
    desk.script(
        main=[
            call("fork", prompts=["TASK-quick", "TASK-mid"], background=True),
            call("join", first=True),
            call("kill", id=2),
        ],
        quick=[Reply("QUICK", until=lambda: len(desk.of("TASK-leaf")) == 2)],
        mid=[call("fork", prompts=tasks("leaf", 2))],
        leaf=[SLOW],
    )
    await desk.ask()
    assert desk.statuses(turn=2) == ["done", "waiting"]
    assert states(desk) == {"main": "done", "1": "done", "2": "killed", "2.1": "killed", "2.2": "killed"}


@pytest.mark.parametrize("tool, arguments", [("kill", {"id": "main"}), ("kill", {"id": "2"}), ("join", {"ids": ["2"]})])
async def test_an_agent_controls_only_what_is_below_it(desk, tool, arguments):
    desk.script(main=[call("fork", prompts=["TASK-bold", "TASK-other"])], bold=[call(tool, **arguments)])
    await desk.ask()
    assert desk.of("TASK-bold")[1].failed and desk.statuses() == ["done", "done"]


async def test_an_uncollected_child_wakes_a_parent_that_has_said_its_last_word(desk):
    desk.script(
        main=[call("fork", prompts=["TASK-long"], background=True), "I will wait.", "WOKEN"],
        long=[Reply("LONG", until=lambda: desk.session.main.status == "waiting")],
    )
    assert (await desk.ask()).text == "WOKEN" and "LONG" in desk.of("TASK-main")[2].said


async def test_escape_spares_background_children_and_their_end_wakes_main(desk):
    go = []
    desk.script(
        main=[call("fork", prompts=["TASK-back"], background=True), call("fork", prompts=["TASK-quick", "TASK-slow"])],
        back=[Reply("BACK", until=lambda: go)],
        slow=[SLOW],
    )
    async with desk.chat(attended=True) as chat:
        chat.say("TASK-main")
        await eventually(lambda: states(desk).get("2") == "done" and desk.of("TASK-slow"))
        chat.interrupt()
        await eventually(lambda: not chat.client.busy and states(desk)["3"] == "interrupted")
        assert states(desk)["1"] == "running"
        go.append(True)
        await chat.settled()
    assert desk.statuses(turn=2) == ["done", "interrupted"] and "BACK" in desk.of("TASK-main")[2].said


async def test_an_interrupted_round_has_a_result_for_every_call(desk):
    calls = [("calculate", {"expression": "6*7"}), ("bash", {"command": "touch began; sleep 60"})]
    desk.script(main=[Reply(calls=[*calls, ("bash", {"command": "touch never"})])])
    async with desk.chat(yes=True) as chat:
        chat.say("TASK-main")
        await eventually((desk.work / "began").exists)
        chat.interrupt()
        assert (await chat.settled()).status == "interrupted"
        chat.say("TASK-next")
        await chat.settled()
    real, cut, unstarted = desk.of("TASK-next")[0].results
    assert real == "42" and "unknown" in cut and "never started" in unstarted and not (desk.work / "never").exists()


async def test_a_prompt_typed_during_a_turn_arrives_at_the_next_step(desk):
    typed = []
    desk.script(main=[Reply(calls=[("calculate", {"expression": "1"})], until=lambda: typed)])
    async with desk.chat(attended=True) as chat:
        chat.say("TASK-main")
        await eventually(lambda: desk.api.asked)
        typed.append(chat.say("Rather do this"))
        await chat.settled()
    assert (desk.api.asked[1].results, desk.api.asked[1].said) == (["1"], "Rather do this")


@pytest.mark.parametrize("setting", [{"model": "claude-haiku-5-5"}, {"effort": "low"}, {"role": "reviewer"}])
async def test_a_full_fork_refuses_other_settings_and_says_what_to_do(desk, setting):
    desk.script(main=[call("fork", prompts=["TASK-part"], **setting)])
    await desk.ask()
    assert desk.api.asked[1].failed and "`history`" in desk.api.asked[1].results[0] and not desk.of("TASK-part")


async def test_partial_forks_and_spawns_drop_history_and_thinking(desk):
    desk.script(
        main=[
            call("fork", prompts=["TASK-partial"], history=2, effort="low"),
            call("fork", prompts=["TASK-spawn"], history="none", model="claude-haiku-4-5", role="explorer"),
        ],
        partial=[call("calculate", expression="1")],
    )
    session = (await desk.ask("TASK-oldest")).session
    await desk.ask("TASK-recent", session)
    await desk.ask("TASK-main", session)
    (partial, later), (spawn,) = desk.of("TASK-partial"), desk.of("TASK-spawn")
    assert partial.told[0] == "TASK-recent" and '"thinking"' not in partial.everything and later.extends(partial)
    assert len(spawn.body["messages"]) == 1 and "role file explorer.md" in spawn.said and "thinking" not in spawn.body


async def test_exec_keeps_the_cache_and_binds_an_agent_and_its_children_to_the_role(desk):
    desk.write({
        ".forkagent/roles/auditor.md": "---\ntools: read_file, fork\nmodel: claude-haiku-5-5\n---\nAudit {client}.",
        ".forkagent/roles/clerk.md": "---\ntools: [calculate, read_file]\n---\nCount for {client}.",
    })  # fmt: skip
    desk.script(
        main=[
            call("exec", role="auditor", variables={"client": "ACME"}),
            call("fork", prompts=["TASK-part"], exec="clerk"),
        ],
        part=[call("calculate", expression="1"), call("read_file", path=".")],
    )
    await desk.ask("TASK-main\n" + filler(2000))
    before, after, _ = desk.of("TASK-main")
    assert "Audit ACME." in after.said and "ignored" in after.results[0] and after.bill.read >= before.bill.prompt
    first, calculated, read = desk.of("TASK-part")
    assert "Count for ACME." in first.said and first.extends(after) and calculated.failed and not read.failed


async def test_results_share_a_budget_and_are_kept_whole_on_disk(desk):
    def read_on(request, _):
        return call(
            "read_file",
            path=json.loads(request.results[0])[1]["message"].split(" is in ")[1].split("]")[0],
            offset=1500,
        )

    desk.script(
        main=[call("fork", prompts=tasks("part", 10)), read_on],
        part=[lambda _, n: "short" if n == 1 else f"START-{n}\n{filler(20_000)}END-{n}"],
    )
    await desk.ask()
    assert len(desk.of("TASK-main")[1].results[0]) < 100_000 and desk.report()[0]["message"] == "short"
    assert desk.report()[9]["message"].startswith("START-10") and "END-2" in desk.of("TASK-main")[2].results[0]
