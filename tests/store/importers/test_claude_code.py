import pytest

from forkcli.protocol.records import ToolEnd
from tests.store.importers.samples import PATCH, assistant, line, result, save, sidechain, text, use, user

OPENING = [user("u1", None, "First"), assistant("a1", "u1", text("One"))]


def test_a_reply_is_gathered_from_its_lines_and_billed_once(load):
    read = load(
        [
            user("u", None, "Go"),
            assistant("a1", "u", text(" \n"), "m"),
            assistant("a2", "a1", use("c1"), "m"),
            user("r1", "a2", [result("c1", "first")], toolUseResult=PATCH),
            assistant("a3", "a2", use("c2"), "m"),
            user("r2", "a3", [result("c2", "second")]),
            line("p", "r1", "progress"),
            assistant("a4", "p", text("Done")),
            line("twig", "a2", "progress"),
        ]
    )
    assert read.story == [("prompt", "Go"), ("reply", ""), ("results", "first\nsecond"), ("reply", "Done")]
    assert read.session.main.bill.usage.cache_read_input_tokens == 180 and "Left out" not in read.told
    assert "-old\n+new" in next(each.diff for each in read.records if isinstance(each, ToolEnd))


def test_a_rewind_keeps_the_later_branch(load):
    read = load([*OPENING, user("u2", "a1", "Wrong"), assistant("a2", "u2", text("No")), user("u3", "a1", "Right")])
    assert read.texts == ["First", "One", "Right"] and "2 lines off the active branch" in read.told


@pytest.mark.parametrize(
    "last",
    [
        user("x", None, "<bash-input>ls</bash-input>"),
        user("x", None, "Caveat: ignore these", isMeta=True),
        user("x", None, [text("[Request interrupted by user]")]),
        assistant("x", None, text("No response requested."), model="<synthetic>"),
    ],
)
def test_a_line_that_nobody_typed_is_never_the_leaf(load, last):
    assert load([*OPENING, last]).texts == ["First", "One"]


@pytest.mark.parametrize("parent", ["gone", "a2", "u2"])
def test_a_missing_parent_or_a_cycle_hides_nothing(load, parent):
    read = load([*OPENING, user("u2", parent, "Second"), assistant("a2", "u2", text("Two"))])
    assert read.texts == ["First", "One", "Second", "Two"] and "1 broken link" in read.told


def test_repeated_and_unknown_lines_are_counted(load):
    read = load([*OPENING, *OPENING, {"type": "novelty"}, line("n", "a1", "novelty"), user("u1", "n", "Same uuid")])
    assert read.texts == ["First", "One", "Same uuid"] and "2 unknown lines, 2 repeated lines" in read.told


def test_what_was_typed_is_told_from_what_was_injected(load):
    read = load(
        [
            user("c", None, "<command-name>/review</command-name>"),
            user("m", "c", "The command's own text", isMeta=True),
            user("u", "m", [text("<ide_opened_file>a.py</ide_opened_file>"), text("Why?")]),
            line("q", "u", "attachment", attachment={"type": "queued_command", "prompt": "And how?"}),
            assistant("a", "q", text("So.")),
        ]
    )
    assert [kind for kind, _ in read.story] == ["notice", "notice", "prompt", "prompt", "reply"]


async def test_the_model_stops_at_a_compaction_and_replay_crosses_it(desk, load, tmp_path):
    boundary = line("b", None, "system", subtype="compact_boundary", logicalParentUuid="a1")
    read = load([*OPENING, boundary, user("s", "b", "In short", isCompactSummary=True), user("u2", "s", "Second")])
    assert read.story == [("prompt", "First"), ("reply", "One"), ("summary", "In short"), ("prompt", "Second")]
    await desk.ask("TASK-next", tmp_path / "talk.jsonl")
    assert "In short" in desk.api.asked[0].everything and "First" not in str(desk.api.asked[0].body["messages"])


async def test_subagents_become_children_wherever_they_are_kept(desk, load, tmp_path):
    save(tmp_path / "s1/subagents/agent-a.jsonl", sidechain("a", "A", 2, use("n", "Agent", prompt="Deep"), text("a")))
    save(tmp_path / "s1/subagents/agent-deep.jsonl", sidechain("deep", "Deep", 8))
    save(tmp_path / "s1/subagents/agent-warm.jsonl", sidechain("warm", "Warmup"))
    save(tmp_path / "s1/subagents/agent-stray.jsonl", sidechain("stray", "Stray", 30, use("open")))
    save(tmp_path / "agent-b.jsonl", sidechain("b", "B", 3))
    save(tmp_path / "agent-other.jsonl", [each | {"sessionId": "s2"} for each in sidechain("other", "Other")])
    (tmp_path / "s1/subagents/agent-empty.jsonl").touch()
    inside = [{k: v for k, v in each.items() if k != "agentId"} for each in sidechain("c", "C", 4)]
    calls = [use("ca", "Agent", description="The first"), use("cb", "Agent", prompt="B"), use("cc", "Task", prompt="C")]
    read = load(
        [
            user("u", None, "Go"),
            *(assistant(f"m{n}", "u", block, "m", at=1) for n, block in enumerate(calls)),
            *inside,
            user("r", "m0", [result("ca")], at=20, toolUseResult={"agentId": "a"}),
            assistant("end", "r", text("Done"), at=40),
        ]
    )
    assert [(each.id, each.start.task, each.start.call, each.status) for each in read.session.main.subtree()][1:] == [
        ("1", "The first", "ca", "done"),
        ("1.1", "Deep", "n", "done"),
        ("2", "B", "cb", "done"),
        ("3", "C", "cc", "done"),
        ("4", "Stray", "", "interrupted"),
    ]
    times = [each.time for each in read.records[2:]]
    assert times == sorted(times) and "1 unreadable subagent file" in read.told
    await desk.ask("TASK-next", tmp_path / "talk.jsonl")
    assert len(desk.api.asked) == 1 and "children of yours" not in desk.api.asked[0].said


def test_a_subagents_own_file_is_a_conversation(load):
    assert load(sidechain("a", "Look")).story == [("prompt", "Look"), ("reply", "a is done")]
