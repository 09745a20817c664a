"""What the ledger needs of a database. The two differ only in connecting and locking."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

SECOND = 1_000_000  # the ledger's times are Unix microseconds
DAY = 86_400 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


@dataclass(frozen=True, slots=True)
class Transaction:
    execute: Callable[[str, Sequence[Any]], Cursor]  # takes `?` placeholders
    now: int  # the database's clock, read once the lock is held


class Database(Protocol):
    """Raises LedgerError for every failure."""

    name: str
    table_names: str  # a query that lists them

    def writing(self, *, durable: bool) -> AbstractContextManager[Transaction]:
        """Excludes all other writers. A durable commit survives a power cut."""

    def reading(self) -> AbstractContextManager[Transaction]: ...

    def close(self) -> None: ...


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def to_microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)
