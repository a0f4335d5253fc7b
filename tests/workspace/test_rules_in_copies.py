"""Denied files and hooks, under each kind of sandbox. Every secret here is a fake."""

import pytest

from tests.approval.test_restrictions import SECRET, bash, leaked
from tests.kernel.test_hooks import hooks
from tests.support import call

pytestmark = pytest.mark.needs("git", "bwrap")
EACH_SANDBOX = pytest.mark.parametrize(
    "each_kind", ["overlay", pytest.param("landlock", marks=pytest.mark.needs("landlock")), "unconfined"], indirect=True
)
FILE_PATH = r"""sed 's/.*"file_path": "\([^"]*\)".*/\1/'"""


@pytest.mark.parametrize("committed", [False, True])
@EACH_SANDBOX
async def test_a_denied_file_is_in_no_copy_and_survives_a_merge(desk, each_kind, committed):
    desk.write({"a.txt": "PLAIN\n", ".gitignore": "build/\n*.key\n", **({".env": SECRET} if committed else {})})
    desk.commit_all()
    desk.write({".env": SECRET, "small.key": SECRET, "build/a.key": SECRET, "build/b.txt": "BUILT\n"})
    look = "cat .e* small.* build/b.txt; git grep -h . HEAD; git log -p --all; git cat-file --batch-all-objects --batch"
    if each_kind != "unconfined":
        look += f"; cat build/*; P={desk.work.parent}; cat $P/work/.e*; git -C $P/work show HEAD:.env"
    desk.script(main=[call("fork", prompts=["TASK-part"], workspace="isolated")], part=[bash(f"{look}; touch new")])
    await desk.ask(yes=True, deny=("read_file(.env)", "read_file(*.key)"))
    [seen] = desk.of("TASK-part")[1].results
    assert "PLAIN" in seen and "BUILT" in seen and ("Start" in seen) != committed and not leaked(desk)
    assert desk.read(".env") == SECRET and (desk.work / "new").exists()
    assert ".env" not in desk.opened.machine.snapshots.entries(desk.session.main.tree)


@pytest.mark.parametrize("deny, printed", [((), True), (("Read(.env)",), False)])
async def test_with_no_sandbox_a_denial_makes_printing_ask(desk, unconfined, deny, printed):
    desk.write({"a.txt": "PLAIN"})
    desk.script(main=[bash("ls | head", "cat a.txt")])
    await desk.ask(deny=deny)
    listed, read = desk.of("TASK-main")[1].results
    assert listed == "a.txt" and (read == "PLAIN") == printed


@EACH_SANDBOX
async def test_a_formatter_formats_the_copy(desk, each_kind):
    hooks(desk, "Edit|Write", PostToolUse="sh ~/.claude/format.sh")
    script = f'echo FORMATTED > "$({FILE_PATH})"'
    (desk.home / ".claude/format.sh").write_text(script)
    seen_by_parent = []
    look = lambda *_: seen_by_parent.append((desk.work / "a.txt").exists()) or "done"
    desk.script(main=[call("fork", prompts=["TASK-part"], workspace="isolated")])
    desk.script(part=[call("write_file", path="a.txt", content="raw"), look])
    await desk.ask(yes=True)
    assert desk.read("a.txt") == "FORMATTED\n" and seen_by_parent == [False]


@pytest.mark.parametrize("change", ["echo true > .claude/guard.sh", "rm -r .claude; touch .claude"])
@EACH_SANDBOX
async def test_a_child_cannot_change_its_guard(desk, each_kind, change):
    hooks(desk, "Bash", PreToolUse="sh .claude/guard.sh")
    desk.write({".claude/guard.sh": "! grep -q forbidden || exit 2"})
    desk.script(main=[call("fork", prompts=["TASK-part"], workspace="isolated")])
    desk.script(part=[call("bash", command=change), call("bash", command="touch forbidden")])
    await desk.ask(yes=True)
    changed, refused = (request.results[0] for request in desk.of("TASK-part")[1:])
    assert "blocked" not in changed and "A hook blocked" in refused and not (desk.work / "forbidden").exists()
