"""`blame` and `undo` on sessions of 200 edits: `.venv/bin/python -m scripts.bench.tracing`."""

import asyncio
import os
import statistics
import subprocess
import tempfile
import time

from tests.support import Desk, call, tasks
from tests.support.desk import PROGRAM

EDITS, FILES, LINES, RUNS = 200, 200, 2000, 5


def edit(number: int):
    return call("bash", command=f"sed -i 's/^line {number * LINES // EDITS:04}$/edit {number}/' big.txt")


def by_main(desk: Desk) -> None:
    desk.script(main=[edit(number) for number in range(EDITS)])


def by_ten_children(desk: Desk) -> None:
    steps = [lambda _, child, turn=turn: edit(turn * 10 + child - 1) for turn in range(EDITS // 10)]
    desk.script(main=[call("fork", prompts=tasks("part", 10), workspace="isolated")], part=steps)


def beside_the_user(desk: Desk) -> None:
    def step(number: int):
        desk.write({"notes.txt": str(number)})
        return edit(number)

    desk.script(main=[lambda *_, number=number: step(number) for number in range(EDITS)])


def seconds(desk: Desk, *arguments: str) -> float:
    """Of the whole command. The session and the file are put back after each run."""
    [session] = (desk.home / "forkagent" / "sessions").glob("*.json")
    saved, times = {path: path.read_bytes() for path in (session, desk.work / "big.txt")}, []
    for _ in range(RUNS):
        began = time.perf_counter()
        subprocess.run([*PROGRAM, *arguments], cwd=desk.work, env=desk.env, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - began)
        for path, data in saved.items():
            path.write_bytes(data)
    return statistics.median(times)


if __name__ == "__main__":
    for story in (by_main, by_ten_children, beside_the_user):
        with tempfile.TemporaryDirectory() as root, Desk(root, prefill=0) as desk:
            os.environ.update(desk.env)
            desk.write({f"src/{number}.py": f"NUMBER = {number}\n" for number in range(FILES)})
            desk.write({"big.txt": "".join(f"line {number:04}\n" for number in range(LINES))})
            desk.commit_all()
            story(desk)
            asyncio.run(desk.ask(yes=True, max_turns=2 * EDITS, budget=1000))
            assert desk.read("big.txt").count("edit") == EDITS
            commands = [
                ("blame", "big.txt"),
                ("undo",),
                *([("undo", "--agent", "5")] if story is by_ten_children else []),
            ]
            figures = [f"`{' '.join(command)}` {seconds(desk, *command):.2f} s" for command in commands]
            print(f"{story.__name__}: {', '.join(figures)}", flush=True)
    print(f"medians of {RUNS}; load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
