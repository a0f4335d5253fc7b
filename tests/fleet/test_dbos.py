"""What forkagent assumes of DBOS beyond its documented API. Run these before raising its pin in pyproject.toml."""

import base64
import pickle
import threading

import pytest

from tests.fleet.support import INITDB, most_at_once
from tests.support import Reply
from tests.support.desk import wait_for

pytestmark = pytest.mark.needs(INITDB)


def test_each_worker_takes_only_as_many_items_as_it_has_slots(desk, fleet):
    """Without `Engine._limit_this_worker`, the first worker would take every item."""
    go = threading.Event()
    desk.script(item=[Reply("done", until=go.is_set)])
    job = fleet.submit("TASK-item-{item}", 8)
    first, second = fleet.workers(["--concurrency", 1], ["--concurrency", 2])
    wait_for(lambda: len(desk.of("TASK-item")) >= 3)
    held = fleet.sql("SELECT worker, count(*) FROM forkagent.items WHERE status = 'running' GROUP BY 1")
    go.set()
    assert dict(held) == {first.name: 1, second.name: 2}
    assert fleet.cli("jobs", "follow", job).code == 0 and most_at_once(desk.of("TASK-item")) == 3


def test_a_pickle_in_the_database_runs_no_code(desk, fleet):
    class Payload:
        def __reduce__(self):
            return open, (str(desk.root / "ran"), "w")

    fleet.submit("TASK-item-{item}", 1)
    pickled = base64.b64encode(pickle.dumps(Payload())).decode()
    fleet.sql("UPDATE forkagent_dbos.workflow_status SET serialization = 'py_pickle'")
    assert fleet.sql("UPDATE forkagent_dbos.workflow_input SET inputs = %s RETURNING 1", pickled)
    fleet.workers([])
    wait_for(lambda: fleet.sql("SELECT status FROM forkagent_dbos.workflow_status") == [("ERROR",)])
    assert not (desk.root / "ran").exists()
