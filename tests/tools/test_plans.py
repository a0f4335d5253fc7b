"""Plans to approve, and the to-do list."""

import pytest

from tests.support import call

PLAN = call("present_plan", plan="1. Write a.txt")


@pytest.mark.parametrize(
    ("choice", "details", "mode", "told"),
    [
        ("yes", {}, "ask", "approved"),
        ("always", {}, "edits", "approved"),
        ("yes", {"edited": "Write b.txt"}, "ask", "their version:\n\nWrite b.txt"),
        ("no", {"reason": "Too big."}, "plan", "Too big. Plan mode stays on."),
    ],
)
async def test_the_answer_to_a_plan_sets_the_mode(desk, choice, details, mode, told):
    desk.script(main=[PLAN])
    async with desk.chat(mode="plan", can_ask=True) as chat:
        chat.say("TASK-main")
        question = await desk.question()
        assert question.detail == "1. Write a.txt"
        desk.answer(question, choice, **details)
        await chat.settled()
        assert desk.opened.approvals.mode == mode
    assert "call present_plan" in desk.of("TASK-main")[0].said and told in desk.of("TASK-main")[1].results[0]


async def test_nobody_but_the_user_ends_plan_mode(desk):
    desk.script(
        main=[PLAN, call("fork", prompts=["TASK-part"]), call("write_file", path="a", content="x")], part=[PLAN]
    )
    await desk.ask(mode="plan")
    assert "stays on" in desk.of("TASK-main")[1].results[0] and "Only main" in desk.of("TASK-part")[1].results[0]
    assert not (desk.work / "a").exists()


async def test_the_to_do_list_is_saved_and_a_bad_one_changes_nothing(desk):
    todos = [{"content": "Read", "status": "completed", "activeForm": "Reading"}, {"content": "Write"}]
    desk.script(main=[call("todo", todos=todos), call("todo", todos=[{"content": "x", "status": "maybe"}])])
    async with desk.chat((await desk.ask()).session) as chat:
        assert [(item.content, item.status) for item in chat.session.main.todo] == [
            ("Read", "completed"),
            ("Write", "pending"),
        ]
