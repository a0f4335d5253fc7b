from forkcli.protocol import operations as ops
from tests.support import Reply, call, eventually, tasks


def received(desk, token):
    return [request.results[0].rpartition("\n")[2] for request in desk.of(token)[1:]]


async def test_a_full_channel_holds_the_sender_back_and_closes_after_its_last_message(desk):
    held = lambda: desk.session.agents["1"].status == "waiting"
    sent_before = []

    def first_receive(*_):
        return Reply(
            calls=[("receive", {"channel": "#work"})],
            until=lambda: held() and not sent_before.append(len(desk.session.mail)),
        )

    desk.script(
        main=[call("fork", prompts=["TASK-maker", "TASK-taker"])],
        maker=[
            *(call("send", to="#work", message=f"m{n}", size=2, close=n == 4) for n in range(5)),
            call("send", to="#work", message="late"),
        ],
        taker=[first_receive, *[call("receive", channel="work")] * 5],
    )
    await desk.ask()
    assert sent_before == [2] and desk.of("TASK-maker")[-1].failed
    assert received(desk, "TASK-taker") == ["m0", "m1", "m2", "m3", "m4", "The channel #work is closed and empty."]


async def test_each_message_goes_to_exactly_one_of_many_receivers(desk):
    sends = Reply(calls=[("send", {"to": "#work", "message": f"m{n}"}) for n in range(6)])
    desk.script(
        main=[call("fork", prompts=[*tasks("taker", 3), "TASK-maker"])],
        taker=[call("receive", channel="#work")] * 2,
        maker=[sends],
    )
    await desk.ask()
    assert sorted(each for task in tasks("taker", 3) for each in received(desk, task)) == [f"m{n}" for n in range(6)]


async def test_mail_revives_a_child_that_has_ended_with_all_that_it_knew(desk):
    desk.script(
        main=[call("fork", prompts=["TASK-part"]), call("send", to="1", message="And more?"), call("join", ids=["1"])],
        part=["FIRST", "SECOND"],
    )
    await desk.ask()
    first, second = desk.of("TASK-part")
    assert (
        second.extends(first)
        and "agent main:\nAnd more?" in second.said
        and desk.report(turn=3)[0]["message"] == "SECOND"
    )


async def test_a_child_and_its_parent_can_talk(desk):
    desk.script(
        main=[
            Reply(calls=[("fork", {"prompts": ["TASK-part"], "background": True}), ("receive", {})]),
            Reply(calls=[("send", {"to": "1", "message": "Blue"}), ("join", {})]),
        ],
        part=[
            Reply(calls=[("send", {"to": "parent", "message": "Colour?"}), ("receive", {})]),
            lambda r, _: r.results[1],
        ],
    )
    await desk.ask()
    assert desk.of("TASK-main")[1].results[1].endswith("Colour?") and desk.report(turn=2)[0]["message"].endswith("Blue")


async def test_a_barrier_can_be_used_again_and_refuses_another_size(desk):
    meet = call("barrier", name="phase", parties=3)
    odd = Reply(
        calls=[("barrier", {"name": "phase", "parties": 9})],
        until=lambda: len(desk.session.barriers.get("phase", ())) == 2,
    )
    desk.script(main=[call("fork", prompts=[*tasks("part", 2), "TASK-odd"])], part=[meet, meet], odd=[odd, meet, meet])
    await desk.ask()
    assert [request.failed for request in desk.of("TASK-odd")[1:]] == [True, False, False]
    assert not any(request.failed for request in desk.of("TASK-part"))


async def test_a_deadlock_that_a_childs_exit_brings_about_is_an_error(desk):
    both_wait = lambda: [desk.session.agents[name].status for name in "12"] == ["waiting"] * 2
    desk.script(
        main=[call("fork", prompts=["TASK-gate", "TASK-ear", "TASK-quitter"])],
        gate=[call("barrier", name="never", parties=2)],
        ear=[call("receive")],
        quitter=[Reply("bye", until=both_wait)],
    )
    await desk.ask()
    assert all("Deadlock" in desk.of(task)[1].results[0] for task in ("TASK-gate", "TASK-ear"))


async def test_a_timed_wait_is_no_deadlock(desk):
    desk.script(
        main=[call("fork", prompts=["TASK-ear", "TASK-late"])],
        ear=[call("receive", channel="#c")],
        late=[call("receive", timeout_s=0.2), call("send", to="#c", message="at last")],
    )
    await desk.ask()
    assert received(desk, "TASK-ear") == ["at last"]


async def test_a_root_idle_at_the_prompt_is_no_deadlock(desk):
    desk.script(main=[call("fork", prompts=["TASK-ear"], background=True), "Waiting."], ear=[call("receive")])
    async with desk.chat(attended=True) as chat:
        chat.say("TASK-main")
        await eventually(lambda: [agent.status for agent in desk.session.agents.values()] == ["waiting"] * 2)
        chat.post(ops.Tell("1", "Here I am"))
        await chat.settled()
    assert desk.of("TASK-ear")[1].results == ["Message from the user:\nHere I am"]
