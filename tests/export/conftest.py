import pytest

from tests.support import Reply, call, tasks

MARKUP = "</script><img src=x onerror=mark()> [link](javascript:mark()) ![i](https://example.com/i.png) \x1b[2J ```"


@pytest.fixture
async def saved(desk):
    """`main` forks two children. The first edits a file, and the second forks one that writes markup."""
    desk.write({"a.py": "old line\n"})
    desk.script(
        main=[
            call("read_file", path="a.py"),
            call("fork", prompts=["TASK-edit", "TASK-split"]),
            "All **done**: [more](https://example.com/more).",
        ],
        edit=[call("edit_file", path="a.py", old="old", new="new"), "Edited."],
        split=[call("fork", prompts=tasks("deep", 1)), "Split."],
        deep=[Reply(f"A needle. {MARKUP}", calls=[("calculate", {"expression": MARKUP})]), "Found."],
    )
    return (await desk.ask("TASK-main </title><b>", yes=True)).session
