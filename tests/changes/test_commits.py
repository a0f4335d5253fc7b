import re

import pytest

from forkcli.protocol import operations as ops
from forkcli.protocol.errors import BadInputError, ForkagentError
from tests.changes.story import LINES, edit, edited, report, run, three_children, turn
from tests.support import call

pytestmark = pytest.mark.needs("git", "bwrap")


def added(desk, commit):
    return re.findall(r"^\+(\w.*)", desk.git("show", "--format=", commit), re.MULTILINE)


def hook(desk, script):
    desk.write({".git/hooks/pre-commit": f"#!/bin/sh\n{script}\n"})
    (desk.work / ".git/hooks/pre-commit").chmod(0o755)


def test_each_child_gets_a_commit_and_the_users_work_stays_as_it_was(desk):
    desk.write({"a.txt": "STAGED\n" + LINES, "other.txt": "staged\n"})
    desk.git("add", "-A")
    desk.write({"a.txt": "STAGED\n" + LINES + "UNSTAGED\n"})
    three_children(desk, edit(4, "MAIN"))
    session, files = run(desk), desk.read("a.txt")
    made = report(desk, "commit")
    assert sorted((each["agent"], *added(desk, each["commit"])) for each in made[:3]) == [(n, f"C{n}") for n in "123"]
    assert added(desk, "HEAD") == ["MAIN"] and desk.read("a.txt") == files
    assert desk.git("log", "-1", "--format=%an %s %(trailers:key=Forkagent)").split() == [
        "The", "User", "TASK-main", "Forkagent:", session.stem, "main"
    ]  # fmt: skip
    assert desk.git("show", ":a.txt") == files.removesuffix("UNSTAGED\n")
    assert desk.git("status", "--short") == "MM a.txt\nM  other.txt\n"
    assert report(desk, "commit") == []


async def test_a_hook_that_refuses_stops_it_and_a_second_run_makes_the_rest(desk):
    own_commit = call("bash", command="echo new > new.txt; git add -A; git commit -qm 'Add the new file'")
    desk.script(main=[call("fork", prompts=["TASK-part"], workspace="isolated"), edit(4, "MAIN")], part=[own_commit])
    hook(desk, "! git diff --cached | grep MAIN")
    async with desk.chat(yes=True) as chat:
        await turn(chat)
        with pytest.raises(ForkagentError, match="1 of the commits"):
            await chat.send(ops.CommitChanges())
        assert desk.git("status", "--short") == " M a.txt\n"
        hook(desk, "true")
        await chat.send(ops.CommitChanges())
    assert desk.git("log", "--format=%s").splitlines() == ["TASK-main", "Add the new file", "Start"]


async def test_an_undone_child_is_left_out_and_an_undo_after_a_commit_is_committed(desk):
    three_children(desk)
    async with desk.chat(yes=True) as chat:
        await turn(chat)
        await chat.send(ops.Undo("2"))
        assert sorted(each.agent for each in await chat.send(ops.CommitChanges())) == ["1", "3"]
        await chat.send(ops.Undo("3"))
        assert [each.subject for each in await chat.send(ops.CommitChanges())] == ["Undo: TASK-part-3"]
    assert desk.git("show", "HEAD:a.txt") == edited(C1=8) and not desk.git("status", "--short")


async def test_changes_that_rest_on_uncommitted_lines_commit_nothing(desk):
    desk.write({"a.txt": LINES.replace("line 08", "line 08, mine")})
    three_children(desk)
    async with desk.chat(yes=True) as chat:
        await turn(chat)
        with pytest.raises(ForkagentError, match=r"Nothing was committed.*a\.txt"):
            await chat.send(ops.CommitChanges())
    assert desk.git("rev-list", "--count", "HEAD") == "1\n"


async def test_line_ends_are_converted_as_git_add_would(desk):
    desk.git("config", "core.autocrlf", "true")
    desk.write({"a.txt": LINES.replace("\n", "\r\n")})
    desk.script(main=[edit(8, "AGENT")])
    async with desk.chat(yes=True) as chat:
        await turn(chat)
        await chat.send(ops.CommitChanges())
    assert "i/lf" in desk.git("ls-files", "--eol", "a.txt") and added(desk, "HEAD") == ["AGENT"]


async def test_a_child_goes_on_a_git_branch_and_no_file_is_touched(desk):
    desk.write({"a.txt": LINES + "MINE\n"})
    three_children(desk, merge=False)
    async with desk.chat(yes=True) as chat:
        await turn(chat)
        await chat.send(ops.CommitToBranch("1", "one"))
        for agent, name, error in [("2", "one", "exists"), ("2", "a..b", "cannot be"), ("main", "x", "isolated")]:
            with pytest.raises(BadInputError, match=error):
                await chat.send(ops.CommitToBranch(agent, name))
    assert report(desk, "merge", "--agent", "2", "--branch", "try/two")["files"] == ["a.txt"]
    assert [desk.git("show", f"{name}:a.txt") for name in ("one", "try/two")] == [edited(C1=8), edited(C2=16)]
    assert desk.read("a.txt") == LINES + "MINE\n" and desk.git("status", "--short") == " M a.txt\n"
    assert len(desk.git("worktree", "list").splitlines()) == 1
