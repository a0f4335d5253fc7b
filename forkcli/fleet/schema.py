"""Open a database, and bring its tables up to date. A migration is a numbered file, and is never changed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from forkcli.fleet.database import CONNECT_SECONDS, Address, Database, DatabaseError

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("[0-9][0-9][0-9]_*.sql"))
_OLDEST_SERVER = 13  # for xid8
_CREATE_MIGRATIONS_TABLE = """
    SELECT pg_advisory_xact_lock(hashtextextended('forkagent migrations', 0));
    CREATE SCHEMA IF NOT EXISTS forkagent;
    CREATE TABLE IF NOT EXISTS forkagent.migrations (number int PRIMARY KEY, applied timestamptz DEFAULT now());
"""
_LATEST = "SELECT coalesce(max(number), 0) FROM forkagent.migrations"


@contextlib.asynccontextmanager
async def opened(url: str, connections: int = 1) -> AsyncIterator[Database]:
    async with contextlib.aclosing(Database(Address(url), connections)) as database:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):  # libpq's own limit is for each of a host's addresses
                [(version, begun)] = await database.rows(
                    "SELECT current_setting('server_version_num')::int / 10000, to_regclass('forkagent.migrations')"
                )
        except TimeoutError:
            raise database.unreachable(f"no answer in {CONNECT_SECONDS} seconds") from None
        if version < _OLDEST_SERVER:
            raise DatabaseError(f"{database.address} runs PostgreSQL {version}. Use {_OLDEST_SERVER} or later.")
        applied = await database.value(_LATEST) if begun else 0
        if applied > len(MIGRATIONS):
            raise DatabaseError(f"The tables in {database.address} are from a newer forkagent. Upgrade to use them.")
        if applied < len(MIGRATIONS):
            await _migrate(database)
        yield database


async def _migrate(database: Database) -> None:
    from forkcli.fleet import engine

    await engine.migrate(database)  # first, as our functions read its tables
    async with database.transaction() as connection:
        await connection.execute(_CREATE_MIGRATIONS_TABLE)
        [(applied,)] = await (await connection.execute(_LATEST)).fetchall()  # another process may have been first
        for number, path in enumerate(MIGRATIONS[applied:], applied + 1):
            await connection.execute(path.read_bytes())
            await connection.execute("INSERT INTO forkagent.migrations VALUES (%s)", [number])
