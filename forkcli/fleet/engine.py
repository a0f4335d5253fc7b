"""All that touches DBOS. It queues the items, hands each to one worker, and hands on those of a dead one.

An item's workflow has no steps: its own records say where to go on. The names here are also in the SQL function
`enqueue`. Importing this takes half a second, which submitting and following a job do without.
"""

import asyncio
import contextlib
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, _dbos, _serialization
from dbos import error as dbos_error
from sqlalchemy.exc import SQLAlchemyError

from forkcli.fleet.database import Database

MAX_SLOTS = 1000
_APPLICATION, _VERSION, _SCHEMA = "forkagent", "1", "forkagent_dbos"
_QUEUE, _WORKFLOW = "items", "item"
_POLL_SECONDS = 0.25
_CONNECTIONS = 5  # it holds some for as long as it runs
_FROZEN_SECONDS = 5  # after which the server takes back the locks of a worker that stopped in a transaction


async def migrate(database: Database) -> None:
    with _translated(database):
        await asyncio.to_thread(DBOS.migrate, database.address.with_password(), schema=_SCHEMA)


async def workflows_of(database: Database, job: str) -> list[str]:
    found = "SELECT workflow_uuid FROM forkagent_dbos.workflow_status WHERE starts_with(workflow_uuid, %s)"
    return [row[0] for row in await database.rows(found, f"{job}-")]


async def cancel(database: Database, workflows: Sequence[str], *, delete: bool = False) -> None:
    def work() -> None:
        client = DBOSClient(
            system_database_url=database.address.with_password(),
            dbos_system_schema=_SCHEMA,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
        )
        try:
            for start in range(0, len(workflows), 5000):  # each is a parameter of one statement
                (client.delete_workflows if delete else client.cancel_workflows)(list(workflows[start : start + 5000]))
        finally:
            client.destroy()

    with _translated(database):
        await asyncio.to_thread(work)


class Engine:
    """This process as one of DBOS's executors."""

    def __init__(self, database: Database, name: str, slots: int) -> None:
        self._database, self._name = database, name
        self.slots = slots  # how many items it takes at once; 0 takes no more
        self._ending: set[str] = set()  # workflows whose work is over, and whose end is being recorded

    @contextlib.asynccontextmanager
    async def serving(self, serve: Callable[[str, int, Callable[[], None]], Awaitable[None]]) -> AsyncIterator[None]:
        """`serve` gets a job, an item's number, and a function that frees the item's slot before it returns."""

        @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=None)
        async def item(job: str, number: int) -> None:
            task, workflow = asyncio.current_task(), str(DBOS.workflow_id)
            assert task
            task.add_done_callback(lambda _: self._ending.discard(workflow))

            def free() -> None:
                self._ending.add(workflow)
                self._ask_for_more()

            self._ending.discard(workflow)
            await serve(job, number, free)

        with _translated(self._database):
            executor = DBOS(
                config={
                    "name": _APPLICATION,
                    "application_version": _VERSION,
                    "executor_id": self._name,
                    "system_database_url": self._database.address.with_password(),
                    "dbos_system_schema": _SCHEMA,
                    "serializer": DBOSPortableJSONSerializer(),
                    "sys_db_pool_size": _CONNECTIONS,
                    "sys_db_idle_transaction_timeout_sec": _FROZEN_SECONDS,
                    "log_level": "CRITICAL",
                }
            )
            self._limit(executor)
            _refuse_pickles()
            sys.setswitchinterval(0.0005)  # its threads wait for the interpreter after each of their many statements
            DBOS.listen_queues([_QUEUE])
            DBOS.launch()
            await DBOS.register_queue_async(_QUEUE, worker_concurrency=MAX_SLOTS, polling_interval_sec=_POLL_SECONDS)
        try:
            yield
        finally:
            self.slots = 0

    async def recover(self, workers: list[str]) -> None:
        """Queue their items again."""
        with _translated(self._database):
            await DBOS.recover_workflows_async(workers)
        self._ask_for_more()

    def _ask_for_more(self) -> None:
        if self.slots:
            DBOS.wake_queue(_QUEUE)

    def _limit(self, executor: _dbos.DBOS) -> None:
        """DBOS keeps one limit for all of a queue's workers. So that is set high, and the surplus counts as taken."""
        active = executor._active_workflows_set
        running = active.count_for_queue

        def taken(queue_name: str) -> int:
            # In this order, a workflow that ends meanwhile is never taken off twice.
            return running(queue_name) - sum(map(active.is_active, self._ending.copy())) + MAX_SLOTS - self.slots

        active.count_for_queue = taken  # type: ignore[method-assign]


def _refuse_pickles() -> None:
    """Whatever serializer it is given, DBOS unpickles a row that says it holds a pickle, which would run its code."""

    def refuse(serialized_data: str) -> None:
        raise TypeError("forkagent reads no pickles.")

    _serialization.DBOSDefaultSerializer.deserialize = refuse  # type: ignore[method-assign]


@contextlib.contextmanager
def _translated(database: Database) -> Iterator[None]:
    logging.getLogger("dbos").disabled = True  # its lines are tracebacks, for outages that we report ourselves
    try:
        yield
    except (SQLAlchemyError, dbos_error.DBOSException) as error:
        raise database.refusal(error) from None
