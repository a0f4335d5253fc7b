"""All that touches DBOS. It queues the items, hands each to one worker, and hands on those of a dead one.

An item's workflow has no DBOS steps, because its session records say where to go on. The SQL function `enqueue`
repeats the names below. Importing DBOS takes half a second, so submitting and following a job avoid this module.
"""

import asyncio
import contextlib
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer
from dbos import error as dbos_error
from sqlalchemy.exc import SQLAlchemyError

from forkcli.fleet.database import Database

MAX_SLOTS = 1000
_APPLICATION, _VERSION, _SCHEMA = "forkagent", "1", "forkagent_dbos"
_QUEUE, _WORKFLOW = "items", "item"
_POLL_SECONDS = 0.25
_CONNECTIONS = 5  # DBOS keeps some of these busy for as long as it runs
_FROZEN_SECONDS = 5  # PostgreSQL then ends the open transaction of a frozen worker, which frees its locks


async def migrate(database: Database) -> None:
    with _as_database_errors(database):
        await asyncio.to_thread(DBOS.migrate, database.address.with_password(), schema=_SCHEMA)


async def cancel(database: Database, workflows: list[str]) -> None:
    await _with_client(database, lambda client: _in_batches(client.cancel_workflows, workflows))


async def delete(database: Database, job: str) -> None:
    """Delete all of a job's workflows, those from before a resume too."""

    def work(client: DBOSClient) -> None:
        found = client.list_workflows(workflow_id_prefix=f"{job}-", load_input=False, load_output=False)
        _in_batches(client.delete_workflows, [each.workflow_id for each in found])

    await _with_client(database, work)


def _in_batches(action: Callable[[list[str]], None], workflows: list[str]) -> None:
    for start in range(0, len(workflows), 5000):  # each id is a parameter, and a statement may have only so many
        action(workflows[start : start + 5000])


async def _with_client(database: Database, work: Callable[[DBOSClient], None]) -> None:
    def run() -> None:
        client = DBOSClient(
            system_database_url=database.address.with_password(),
            dbos_system_schema=_SCHEMA,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
        )
        try:
            work(client)
        finally:
            client.destroy()

    with _as_database_errors(database):
        await asyncio.to_thread(run)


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

        with _as_database_errors(self._database):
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
            self._limit_this_worker(executor)
            sys.addaudithook(_refuse_pickled_code)
            sys.setswitchinterval(0.0005)  # DBOS's threads wait for the GIL after each of their many SQL statements
            DBOS.listen_queues([_QUEUE])
            DBOS.launch()
            await DBOS.register_queue_async(_QUEUE, worker_concurrency=MAX_SLOTS, polling_interval_sec=_POLL_SECONDS)
        try:
            yield
        finally:
            self.slots = 0

    async def recover(self, workers: list[str]) -> None:
        """Queue the items of these dead workers again."""
        with _as_database_errors(self._database):
            await DBOS.recover_workflows_async(workers)
        self._ask_for_more()

    def _ask_for_more(self) -> None:
        if self.slots:
            DBOS.wake_queue(_QUEUE)

    def _limit_this_worker(self, executor: DBOS) -> None:
        """Take no more than `slots` items at once. This is the only use of DBOS's private names.

        `worker_concurrency` is stored with the queue and is the same for every worker, so DBOS has no public way to
        give one worker fewer slots, or none while it drains. The queue's limit is therefore MAX_SLOTS, and this
        worker reports the slots that it lacks as taken. tests/fleet/test_dbos.py fails if that stops working.
        """
        active = executor._active_workflows_set
        running = active.count_for_queue

        def taken(queue_name: str) -> int:
            # `running` is read first, so that a workflow which ends meanwhile is not subtracted twice.
            return running(queue_name) - sum(map(active.is_active, self._ending.copy())) + MAX_SLOTS - self.slots

        active.count_for_queue = taken  # type: ignore[method-assign]


def _refuse_pickled_code(event: str, _: tuple[object, ...]) -> None:
    """An audit hook. Whatever serializer it is given, DBOS unpickles a row that says it holds a pickle."""
    if event == "pickle.find_class":  # a pickle's only way to reach a function
        raise TypeError("forkagent runs no pickled code.")


@contextlib.contextmanager
def _as_database_errors(database: Database) -> Iterator[None]:
    logging.getLogger("dbos").disabled = True  # it logs tracebacks for outages that we report ourselves
    try:
        yield
    except (SQLAlchemyError, dbos_error.DBOSException) as error:
        raise database.refusal(error) from None
