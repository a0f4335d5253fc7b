"""Snapshots and copies of 5,000 files, beside git's worktrees: `.venv/bin/python -m scripts.bench.workspaces`."""

import asyncio
import os
import random
import statistics
import tempfile
import time
from collections.abc import Awaitable

from forkcli.approval.queue import Approvals
from forkcli.machine import Machine
from tests.support import Desk

FILES, CHILDREN = 5000, 10


async def timed(work: Awaitable) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def children_ready(machine: Machine, *, writing: bool) -> None:
    """From the fork's snapshot until each child can read, or can write and run commands."""
    tree = await machine.original.snapshot()
    children = [machine.isolate(tree) for _ in range(CHILDREN)]
    places = await asyncio.gather(*(child.locate(machine.folder / "d0/f0.py", writing=writing) for child in children))
    assert all(place.real.read_bytes() == place.known.read_bytes() for place in places)
    for child in children:
        child.close()


async def measure(desk: Desk) -> None:
    dice = random.Random(0)
    desk.write({f"d{n // 50}/f{n}.py": dice.randbytes(3000).hex() for n in range(FILES)})
    desk.commit_all()
    await asyncio.sleep(2)  # git rehashes files that are as new as its index, so let them age
    machine = Machine(desk.work, Approvals("yes", [], can_ask=False))
    print(f"first snapshot: {await timed(machine.original.snapshot()):.2f} s")
    later = []
    for number in range(9):
        desk.write({"d0/f0.py": str(number), f"new{number}.py": "new"})
        later.append(await timed(machine.original.snapshot()))
    print(f"later snapshots, two files changed: {statistics.median(later):.3f} s (median of 9)")

    def worktrees() -> None:
        for number in range(CHILDREN):
            desk.git("worktree", "add", "-q", "--detach", str(desk.root / f"worktree{number}"))

    baseline = await timed(asyncio.to_thread(worktrees))
    print(f"ten `git worktree add`: {baseline:.2f} s")
    cases = [
        ("read, first time", False),
        ("write, first time", True),
        ("write, second time", True),
        ("write, later", True),
    ]
    for label, writing in cases:
        desk.write({"d0/f0.py": label})
        await asyncio.sleep(2)
        seconds = await timed(children_ready(machine, writing=writing))
        print(f"ten children ready to {label}: {seconds:.2f} s ({seconds / baseline:.2f} of that)", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, Desk(root) as scratch:
        os.environ.update(scratch.env)
        asyncio.run(measure(scratch))
