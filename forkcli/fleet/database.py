"""The connection to PostgreSQL. Each statement is its own transaction, and is retried if the connection breaks."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import psycopg
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine

from forkcli.protocol.errors import BadInputError, ForkagentError

CONNECT_SECONDS = 5
_RETRY_SECONDS = 0.5
# Without these, a server whose machine has vanished is waited on for a quarter of an hour.
_CONNECTION_OPTIONS = {
    "connect_timeout": str(CONNECT_SECONDS), "keepalives_idle": "5", "keepalives_interval": "2",
    "keepalives_count": "3", "tcp_user_timeout": "15000", "client_encoding": "utf8",
}  # fmt: skip
_TRANSIENT = ("08", "40", "53", "57")  # SQLSTATE classes: a broken link, a rollback, no resources, a shutdown


class DatabaseError(ForkagentError):
    """The database cannot be reached, or has refused a statement."""


class Address:
    """A database's URL. As text it has no password."""

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.strip().partition("://")
        parts: dict[str, str] = {}
        with contextlib.suppress(psycopg.Error, ValueError):  # libpq's complaint would quote the URL
            parts = {key: str(value) for key, value in conninfo_to_dict(f"postgresql://{rest}").items()}
        shown = "".join(parts.get(key, "") for key in ("host", "port", "dbname"))
        if scheme not in ("postgresql", "postgres", "postgresql+psycopg") or not parts.get("dbname") or "@" in shown:
            raise BadInputError(
                "The database's URL must look like postgresql://USER:PASSWORD@HOST:PORT/NAME. "
                "In a password, write @ as %40, / as %2F and % as %25."
            )
        server = ":".join(filter(None, [parts.get("host"), parts.get("port")]))
        self._shown = f"{parts['dbname']} at {server or 'the local socket'}"
        user, password, name = (parts.pop(key, None) for key in ("user", "password", "dbname"))
        self.parameters = _CONNECTION_OPTIONS | parts
        self.url = sqlalchemy.URL.create("postgresql+psycopg", user or "", password, database=name)

    def __str__(self) -> str:
        return self._shown

    def with_password(self) -> str:
        return self.url.update_query_dict(self.parameters).render_as_string(hide_password=False)


class Database:
    def __init__(self, address: Address, connections: int = 1) -> None:
        self.address = address
        self.outage_seconds = 0.0  # for how many seconds an outage is waited out
        self.warn: Callable[[str], None] = lambda _: None
        self._in_outage = False
        self._engine = create_async_engine(
            address.url,
            connect_args=address.parameters,
            isolation_level="AUTOCOMMIT",
            pool_size=connections,
            max_overflow=0,
            pool_timeout=86_400,
            pool_reset_on_return=None,
        )

    async def rows(self, statement: str, *parameters: object) -> list[Any]:
        failed_at = None
        while True:
            try:
                async with self._engine.connect() as connection:
                    result = await connection.exec_driver_sql(statement, parameters)
                    rows = list(result) if result.returns_rows else []
                self._in_outage = False
                return rows
            except DBAPIError as error:
                state = getattr(error.orig, "sqlstate", None)
                transient = isinstance(error.orig, psycopg.OperationalError) and (state or "08").startswith(_TRANSIENT)
                if not transient:
                    raise self.refusal(error) from None
                failed_at = failed_at or time.monotonic()
                if time.monotonic() - failed_at >= self.outage_seconds:
                    raise self.unreachable(_cause(error)) from None
                if not self._in_outage:
                    self._in_outage = True
                    self.warn(f"Waiting for the database {self.address} ({_cause(error)}).")
            await asyncio.sleep(_RETRY_SECONDS)

    async def value(self, statement: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        rows = await self.rows(statement, *parameters)
        return rows[0][0] if rows else None

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        """For the rare work that is more than one statement. It is not tried again."""
        try:
            async with self._engine.connect() as connection:
                driver = (await connection.get_raw_connection()).driver_connection
                assert driver
                async with driver.transaction():
                    yield driver
        except (DBAPIError, psycopg.Error) as error:
            raise self.refusal(error) from None

    def refusal(self, error: Exception) -> DatabaseError:
        return DatabaseError(f"The database {self.address} refused: {_cause(error)}.")

    def unreachable(self, cause: str) -> DatabaseError:
        return DatabaseError(
            f"The database {self.address} cannot be reached ({cause}). Check the URL, and that the server runs."
        )

    async def aclose(self) -> None:
        await self._engine.dispose()


def _cause(error: Exception) -> str:
    first_line = str(getattr(error, "orig", error)).strip().partition("\n")[0]
    return " ".join(first_line.rpartition("failed: ")[2].removeprefix("FATAL:").split()).rstrip(".")
