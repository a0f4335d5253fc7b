"""Sessions that change a.txt, a file of thirty lines."""

import asyncio
import json

from tests.support import call, tasks

LINES = "".join(f"line {n:02}\n" for n in range(1, 31))


def edit(line, text):
    return call("bash", command=f"sed -i 's/line {line:02}/{text}/' a.txt")


def edited(**lines):
    """edited(A=3) has A in place of line 3."""
    text = LINES
    for new, line in lines.items():
        text = text.replace(f"line {line:02}", new)
    return text


def three_children(desk, *then, **options):
    """Child n writes Cn on line 8n. `main` then takes the further steps."""
    fork = call("fork", prompts=tasks("part", 3), **{"workspace": "isolated", **options})
    desk.script(main=[fork, *then], part=[lambda _, n: edit(8 * n, f"C{n}"), lambda _, n: f"REASON-{n}"])


async def turn(chat, prompt="TASK-main"):
    chat.say(prompt)
    assert (await chat.settled()).status == "done"


def run(desk, prompt="TASK-main"):
    return asyncio.run(desk.ask(prompt, yes=True)).session


def report(desk, *arguments):
    done = desk.cli(*arguments, "--json")
    assert done.code == 0, done.err
    return json.loads(done.out)
