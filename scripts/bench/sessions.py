"""Large sessions, many sessions and a large page: `.venv/bin/python -m scripts.bench.sessions [MB]...`."""

import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from forkcli import export
from forkcli.protocol.blocks import result_block, text_block
from forkcli.protocol.records import MAIN, Charge, ToolEnd, ToolStart, Usage
from forkcli.store import index, reader
from forkcli.store.journal import Journal
from tests.support import Desk, Reply, call, filler, tasks
from tests.support.desk import PROGRAM

RUNS, SESSIONS, AGENTS = 5, 5000, 200
OPEN = """
import resource, sys, time, pathlib
from forkcli.store import loading
start = time.perf_counter()
saved = loading.load(pathlib.Path(sys.argv[1]))
print(time.perf_counter() - start, len(saved.records), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""


def median(measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(RUNS))


def command(desk: Desk, *arguments: object) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run([*PROGRAM, *map(str, arguments)], env=desk.env, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start

    return median(once)


def grow(small: Path, path: Path, megabytes: int) -> None:
    """Add rounds as a coding session has them: a short reply with a call, its bill, and a result of 4 KB."""
    shutil.copy(small, path)
    journal, output = Journal.open(path), filler(1000)
    main = journal.session.main
    while path.stat().st_size < megabytes * 10**6:
        name = f"toolu_{journal.session.next_message_id:024}"
        use = {"type": "tool_use", "id": name, "name": "read_file", "input": {"path": "src/module.py"}}
        journal.emit(Charge(agent=MAIN, model=main.setup.model, usage=Usage(3, 50_000, 1000, 90), cost_usd=0.02))
        journal.say(main, "reply", [text_block("I will read the next file. " * 6), use])
        journal.emit(ToolStart(agent=MAIN, call=name))
        journal.emit(end := ToolEnd(agent=MAIN, call=name, result=result_block(name, output)))
        journal.say(main, "results", [end.result])
    journal.close()


def opening(desk: Desk, small: Path, sizes: list[int]) -> Iterator[str]:
    yield f"start-up (`show --json` of a small session): {command(desk, 'show', small, '--json'):.2f} s"
    for size in sizes:
        grow(small, path := desk.root / "large.json", size)
        runs = [subprocess.check_output([sys.executable, "-c", OPEN, path], text=True).split() for _ in range(RUNS)]
        seconds, records, memory = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
        shown = command(desk, "show", path, "--json")
        yield f"{size} MB, {records:,.0f} records: open {seconds:.2f} s, {memory:,.0f} MB; `show --json` {shown:.2f} s"


def listing(desk: Desk, small: Path) -> str:
    header, *rest = reader.read(small).records
    for _ in range(SESSIONS - len(list(index.listings()))):
        name = index.new_id()
        journal = Journal.create(index.path_of(name), [replace(header, id=name), *rest])
        journal.save()
        journal.close()
    return f"`list` of {SESSIONS:,} sessions: {command(desk, 'list'):.2f} s, start-up included"


def page(desk: Desk) -> str:
    desk.write({"notes.txt": filler(1000)})
    steps = [Reply("A look at the notes. " * 10, calls=[("read_file", {"path": "notes.txt"})])] * 4
    desk.script(wide=[call("fork", prompts=tasks("part", AGENTS - 1))], part=steps)
    export.write(asyncio.run(desk.ask("TASK-wide", budget=1000)).session, file := desk.root / "page.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def once() -> float:
            with browser.new_page() as tab:
                tab.goto(file.as_uri())
                painted = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
                milliseconds = tab.evaluate(painted)
                assert tab.locator("a.row").count() == AGENTS
                return milliseconds / 1000

        return f"page of {AGENTS} agents, {file.stat().st_size / 1e6:.1f} MB: painted in {median(once):.2f} s"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, Desk(root, prefill=0) as scratch:
        os.environ.update(scratch.env)
        seed = asyncio.run(scratch.ask()).session
        for figure in opening(scratch, seed, [int(size) for size in sys.argv[1:]] or [50, 500]):
            print(figure, flush=True)
        print(listing(scratch, seed), page(scratch), sep="\n")
        print(f"medians of {RUNS}; load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
