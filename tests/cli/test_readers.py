"""Whoever follows a run may leave, stall or fail, and the agents go on."""

import json
import os
import subprocess

from tests.support import Reply, call, tasks
from tests.support.desk import PROGRAM, wait_for


def start(desk, *flags, **streams):
    command = [*PROGRAM, "run", "TASK-main", *flags]
    return subprocess.Popen(command, cwd=desk.work, env=desk.env, stdin=subprocess.DEVNULL, **streams)


def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return os.fdopen(writing, "wb")


def test_a_closed_stderr_changes_neither_the_answer_nor_the_exit_status(desk):
    desk.script(main=[call("fork", prompts=tasks("part", 2)), "THE-ANSWER"])
    with closed_pipe() as stderr, start(desk, stdout=subprocess.PIPE, stderr=stderr) as process:
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"THE-ANSWER\n", 0)


def test_a_closed_stdout_stops_a_json_run(desk):
    desk.script(main=[Reply("slow", until=lambda: False)])
    with closed_pipe() as stdout, start(desk, "--json", stdout=stdout, stderr=subprocess.PIPE) as process:
        assert b"bug" not in process.communicate(timeout=60)[1] and process.returncode == 1
    assert [each["status"] for each in desk.show(next(desk.home.rglob("sessions/*.json")))["agents"]] == ["interrupted"]


def test_a_reader_that_stalls_holds_up_no_agent_and_misses_nothing(desk):
    desk.script(main=[call("fork", prompts=tasks("part", 8))], part=["word " * 6000])
    with start(desk, "--json", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: len(desk.of("TASK-main")) == 2, "the parent's next request")
        finally:
            events = [json.loads(line) for line in process.stdout]
    assert sum(event["type"] == "charge" for event in events) == 10 and events[-1]["status"] == "done"
