"""Maps across machines, against the tests' stand-in API: `.venv/bin/python -m scripts.bench.fleet`.

PostgreSQL runs on loopback with fsync on. It takes about two minutes.
"""

import contextlib
import tempfile
import threading
import time
from collections.abc import Iterator

from tests.fleet.support import Fleet, Postgres
from tests.support import Desk, Reply
from tests.support.desk import wait_for

TEN_SLOTS = ["--concurrency", 10]
ROOMY = "--concurrency", 20, "--budget", 1000


@contextlib.contextmanager
def fleet_on(postgres: Postgres) -> Iterator[Fleet]:
    with (
        tempfile.TemporaryDirectory() as root,
        Desk(root, judge=False, prefill=0) as desk,
        Fleet(desk, postgres.new_database()) as fleet,
    ):
        yield fleet


def rate(fleet: Fleet) -> None:
    fleet.desk.api.model = lambda _: Reply("An answer.", seconds=2)
    fleet.workers(TEN_SLOTS, TEN_SLOTS)
    began = time.monotonic()
    assert fleet.map("Work on {item}.", 200, *ROOMY).code == 0
    whole = time.monotonic() - began
    [(span,)] = fleet.sql(
        "SELECT extract(epoch FROM max(ended) - min(submitted))::float8 FROM forkagent.items, forkagent.jobs"
    )
    print(f"200 items of 2 s on 2 workers of 10 slots: {span:.1f} s from submission to the last result", end=" ")
    print(f"({20 / span:.0%} of the ideal rate); the whole command {whole:.1f} s ({20 / whole:.0%})")


def ceiling(fleet: Fleet) -> None:
    fleet.desk.api.model = lambda _: Reply("An answer.")
    fleet.workers(TEN_SLOTS, TEN_SLOTS)
    [(log_before,)] = fleet.sql("SELECT pg_current_wal_lsn()::text")
    assert fleet.map("Work on {item}.", 1000, *ROOMY).code == 0
    [(span, logged)] = fleet.sql(
        "SELECT extract(epoch FROM max(ended) - min(started))::float8, (pg_current_wal_lsn() - %s::pg_lsn)::float8 "
        "FROM forkagent.items",
        log_before,
    )
    print(f"1,000 items that take no time: {1000 / span:.0f} a second, and {logged / 1e6:.1f} kB of WAL each")


def takeover(fleet: Fleet) -> None:
    go, requests = threading.Event(), fleet.desk.api.requests
    fleet.desk.api.model = lambda _: Reply("An answer.", until=go.is_set)
    [doomed] = fleet.workers(TEN_SLOTS)
    fleet.submit("Work on {item}.", 10, *ROOMY)
    wait_for(lambda: len(requests) == 10)
    fleet.workers(TEN_SLOTS)
    killed = time.monotonic()
    doomed.process.kill()
    wait_for(lambda: len(requests) == 20)
    go.set()
    print(f"A killed worker's 10 items are all asking the model again after {requests[-1].arrived - killed:.1f} s")


def submission(fleet: Fleet) -> None:
    for database in ("a new database", "one with its tables"):
        began = time.monotonic()
        fleet.submit("Work on {item}.", 10_000)
        print(f"10,000 items are submitted to {database} in {time.monotonic() - began:.1f} s")


def main() -> None:
    with Postgres(fsync=True) as postgres:
        for measure in (rate, takeover, submission, ceiling):
            with fleet_on(postgres) as fleet:
                measure(fleet)


if __name__ == "__main__":
    main()
