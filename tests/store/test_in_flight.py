import pytest

from forkcli.store import reader
from tests.support import Reply, call, tasks
from tests.support.desk import filler, wait_for


def kill_when(desk, condition, *arguments):
    process = desk.start("run", *arguments)
    wait_for(lambda: condition() or process.poll() is not None)
    process.kill()
    process.wait()


def charges(desk):
    return reader.read(next(desk.home.rglob("sessions/*.json"))).session.charges


def test_requests_in_flight_at_a_kill_are_billed_once(desk):
    killed = []
    desk.script(main=[call("fork", prompts=tasks("part", 3))], part=[Reply("ok", until=lambda: killed)])
    kill_when(desk, lambda: len(desk.of("TASK-part")) == 3, "TASK-main")
    killed.append(True)
    assert "in flight when forkagent last stopped (3)" in desk.cli("run", "-c").err
    desk.run("TASK-next", "-c")
    assert sorted(charge.agent for charge in charges(desk) if charge.estimated) == ["1", "2", "3"]
    assert len(charges(desk)) == len(desk.api.requests) and not list(desk.home.rglob("in-flight-*"))


def test_the_servers_own_count_replaces_the_estimate(desk):
    killed = []
    desk.script(main=[Reply("word " * 100, until=lambda: killed)])
    kill_when(desk, lambda: any(log.read_text().count("\n") > 1 for log in desk.home.rglob("in-flight-*")), "TASK-main")
    killed.append(True)
    desk.cli("run", "-c")
    lost = charges(desk)[0]
    assert lost.estimated and lost.cost_usd == pytest.approx(desk.api.asked[0].bill.dollars, rel=0.2)


def test_a_crash_does_not_renew_the_budget(desk):
    desk.script(main=[Reply("slow", until=lambda: False)])
    kill_when(desk, lambda: desk.api.asked, f"TASK-main {filler(25_000)}", "--budget", "0.35")
    run = desk.cli("run", "-c", "--budget", "0.35", "--json")
    assert run.result["status"] == "limit" and len(desk.api.asked) == 1
