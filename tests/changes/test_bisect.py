import pytest

from forkcli.protocol import operations as ops
from tests.changes.story import edit, report, run, three_children, turn
from tests.support import call

pytestmark = pytest.mark.needs("git", "bwrap")


def test_it_names_the_child_and_its_message_and_touches_no_file(desk):
    three_children(desk, edit(1, "MAIN"))
    desk.scripts["part"] = [lambda _, n: call("write_file", path=f"{n}.txt", content="x"), *desk.scripts["part"]]
    run(desk)
    status, requests = desk.git("status", "--short"), len(desk.api.requests)
    found = report(desk, "bisect", "touch litter; ! grep C2 a.txt")
    assert (found["agent"], found["message"], found["files"]) == ("2", 7, ["a.txt"]) and "C2" in found["output"]
    assert desk.git("status", "--short") == status and len(desk.api.requests) == requests


async def test_it_finds_a_step_among_many_and_says_when_no_agent_is_at_fault(desk):
    desk.script(main=[edit(n, f"E{n}.") for n in range(1, 9)])
    async with desk.chat(yes=True) as chat:
        await turn(chat)
        desk.write({"other.txt": "mine\n"})
        commands = ["! grep -q E7 a.txt", "grep -q old other.txt", "true", "false"]
        found = [await chat.send(ops.Bisect(command)) for command in commands]
    assert [(each.outcome, each.agent, each.message, each.files) for each in found] == [
        ("found", "main", 14, ("a.txt",)),
        ("found", None, None, ("other.txt",)),
        ("passes now", None, None, ()),
        ("failed from the start", None, None, ()),
    ]
