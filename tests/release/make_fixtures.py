"""Write the snapshots that pin a release: `python -m tests.release.make_fixtures`. None is ever replaced."""

import asyncio
import json
import os
import shutil
import tempfile
from pathlib import Path

from forkcli.protocol import operations as ops
from forkcli.protocol.records import ForkOptions
from tests.release.surface import command_line, events_of_a_fork, python_api, reports
from tests.support import Desk, Reply, call

HERE = Path(__file__).parent


async def every_kind_of_record(desk):
    """A real run against the stand-in, whose model is scripted."""
    desk.work = Path("/tmp/project")  # it is saved in the file, and thinking is signed for it
    desk.work.mkdir()
    meet = ("barrier", {"name": "met", "parties": 2})
    desk.script(
        main=[
            call("fork", prompts=["TASK-writer", "TASK-reader"], workspace="isolated", check="grep -q right"),
            "Both are in.",
        ],
        writer=[
            Reply(
                calls=[
                    ("write_file", {"path": "a.txt", "content": "A\n"}),
                    ("send", {"to": "#c", "message": "Hi"}),
                    meet,
                ]
            ),
            "wrong",
            "right",
        ],
        reader=[Reply(calls=[("receive", {"channel": "#c"}), meet, ("exec", {"role": "explorer"})]), "right"],
        last=["The last word."],
    )
    async with desk.chat(yes=True) as chat:
        for step in (
            lambda: chat.say("TASK-main"),
            lambda: chat.post(ops.StartMap(["1"], ForkOptions(stages=("TASK-item-{item}", "!cat")))),
            lambda: chat.say("TASK-dropped"),
        ):
            step()
            await chat.settled()
        await chat.rewind(-3, files=False)
        await chat.send(ops.Compact())
        await chat.send(ops.SetEffort("low"))
        chat.say("TASK-last")
        return (await chat.settled()).session.read_text()


async def what_format_two_added(desk):
    desk.work = Path("/tmp/project")
    desk.work.mkdir()
    desk.write({"sub/AGENTS.md": "A note.", "sub/a.txt": "one\n"})
    desk.commit_all()
    edit = lambda _, n: call("bash", command=f"echo {n} > sub/{n}.txt; git add sub; git commit -qm 'Add {n}'")
    desk.script(
        main=[
            call("todo", todos=[{"content": "Fork"}]),
            call("read_file", path="sub/a.txt"),
            call("bash", command="rm sub/a.txt"),
            call("fork", prompts=["TASK-part-1"], merge=False, schema={"type": "number"}),
            call("merge", ids=["1"]),
        ],
        part=[edit, "no number", "7"],
        way=[edit],
    )
    async with desk.chat(yes=True, deny=("bash(rm *)",)) as chat:
        await chat.send(ops.Prompt("TASK-main", check="true"))
        await chat.settled()
        await chat.send(ops.Undo("1"))
        await chat.send(ops.Try(("TASK-way-2", "TASK-way-3")))
        await chat.settled()
        winner = (await chat.send(ops.Compare()))[1]
        await chat.send(ops.Pick(winner.session, winner.agent, winner.tree))
        text = (await chat.settled()).session.read_text()
    shutil.rmtree(desk.work)
    return text


def main():
    makers = {
        "format-1.json": lambda desk: asyncio.run(every_kind_of_record(desk)),
        "format-1.show.json": lambda desk: json.dumps(desk.show(HERE / "format-1.json"), indent=1),
        "commands.json": lambda _: json.dumps(command_line(), indent=1),
        "events.json": lambda desk: json.dumps(events_of_a_fork(desk), indent=1),
        "format-2.json": lambda desk: asyncio.run(what_format_two_added(desk)),
        "format-2.show.json": lambda desk: json.dumps(desk.show(HERE / "format-2.json"), indent=1),
        "commands-0.2.json": lambda _: json.dumps(command_line(), indent=1),
        "events-0.2.json": lambda desk: json.dumps(events_of_a_fork(desk), indent=1),
        "reports-0.2.json": lambda desk: json.dumps(reports(desk), indent=1),
        "api-0.2.json": lambda _: json.dumps(python_api(), indent=1),
    }
    for name, make in makers.items():
        if not (HERE / name).exists():
            with tempfile.TemporaryDirectory() as root, Desk(root) as desk:
                os.environ.update(desk.env)
                (HERE / name).write_text(make(desk).rstrip() + "\n")


if __name__ == "__main__":
    main()
