"""The ledger in PostgreSQL, shared by a fleet."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from pearl_x402.errors import ConfigError, LedgerError, missing_extra
from pearl_x402.forks import ForkAware
from pearl_x402.ledger.database import Cursor, Transaction
from pearl_x402.text import one_line

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import ConnectionPool
except ImportError:
    raise missing_extra("A PostgreSQL ledger", "postgres") from None

_CONNECT_SECONDS = 10
_CLOCK = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_CLOCK}"
# Set per transaction, so that neither the server's defaults nor a pooler can weaken them.
_WRITE = f"""BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '30s';
    SET LOCAL idle_in_transaction_session_timeout = '20s';
    SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') = 'off';
    SELECT pg_advisory_xact_lock({int.from_bytes(b"pearl402")});
    {_CLOCK}"""


class Postgres(ForkAware):
    def __init__(self, url: str) -> None:
        try:
            parts = conninfo_to_dict(url)
        except psycopg.Error:
            # libpq's own message quotes the URL, password and all.
            raise ConfigError("ledger_url is not a valid PostgreSQL URL.") from None
        host = str(parts.get("host", "")).rpartition("@")[2]
        self.name = f"postgresql://{host}/{parts.get('dbname', '')}"
        defaults = {"connect_timeout": _CONNECT_SECONDS, "tcp_user_timeout": 30_000}
        self._options: dict[str, Any] = {**defaults, **parts, "autocommit": True}
        super().__init__()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._pool: ConnectionPool | None = None

    def writing(self, *, durable: bool) -> AbstractContextManager[Transaction]:
        return self._transaction(_WRITE)

    def reading(self) -> AbstractContextManager[Transaction]:
        return self._transaction(_READ)

    def close(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.close()

    @contextmanager
    def _transaction(self, opening: str) -> Iterator[Transaction]:
        try:
            with self._open_pool().connection() as connection:

                def execute(sql: str, values: Sequence[Any]) -> Cursor:
                    return connection.execute(sql.replace("?", "%s"), values)

                ((now,),) = connection.execute(opening, prepare=False).set_result(-1).fetchall()
                yield Transaction(execute, now)
        except psycopg.Error as error:
            raise LedgerError(
                f"The ledger {self.name} cannot be used: {one_line(error).rstrip('.')}.",
                "Paying is blocked until it can. Check the server and ledger_url.",
            ) from None

    def _open_pool(self) -> ConnectionPool:
        with self._lock:
            if self._pool is None:
                # A pool would hide a wrong password behind a timeout.
                psycopg.connect(**self._options).close()
                self._pool = ConnectionPool(
                    kwargs=self._options,
                    min_size=1,
                    max_size=4,
                    timeout=_CONNECT_SECONDS,
                    reconnect_timeout=_CONNECT_SECONDS,
                    check=ConnectionPool.check_connection,
                    open=True,
                )
            return self._pool
