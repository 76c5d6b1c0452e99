"""The facts about tables that are read from the database's catalog."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.loading import LiveColumn, key_normaliser
from hery_pipelines.sql_types import Column, Key


class IdSequence(NamedTuple):
    """The sequence behind a table's ids."""

    name: str
    """The name as it is written in SQL."""
    is_default: bool
    """Whether a row without an id gets the sequence's next number. If not, a trigger may still use the sequence."""
    ascending: bool


class Reference(NamedTuple):
    """A foreign key, by the referring table and the names of the columns on both sides."""

    schema: str | None
    table: str
    columns: tuple[str, ...]
    referred: tuple[str, ...]

    def is_from(self, column: Column) -> bool:
        return self.table == column.table.name and column.name in self.columns


@dataclass(frozen=True)
class ReflectedTable:
    """A table as it is in the database, which may differ from its declaration."""

    columns: dict[str, ReflectedColumn]
    unique: list[tuple[str | None, list[str]]] = field(default_factory=list)
    """The name and columns of each unique index that covers every row, the primary key's among them."""
    partly_unique: list[list[str]] = field(default_factory=list)
    """The columns of each unique index that covers only some rows."""
    indexed: set[str] = field(default_factory=set)
    constraint_columns: dict[str, list[str]] = field(default_factory=dict)
    """The columns of each named key and index."""
    exclusive: frozenset[str] = frozenset()
    """On PostgreSQL, the columns that a unique index or an exclusion constraint uses."""
    takes_copy: bool = False
    depends_on_order: bool = True
    """Whether a trigger or a default might behave differently if two batches were written at once."""
    counts_writes: bool = True
    """Whether a statement reports how many rows it wrote. On SQLite, one that writes to a view reports none."""
    bases: Mapping[str, TypeEngine[Any]] = field(default_factory=dict)
    """The base type of each column whose type is a domain."""
    sequence: IdSequence | None = None
    encoding: str | None = None
    """The database's encoding, if it cannot hold every character."""
    row_security: bool = False
    """Whether policies apply to this role."""

    def column(self, column: Column) -> LiveColumn:
        reflected = self.columns.get(column.name)
        return LiveColumn(reflected and self.bases.get(column.name, reflected["type"]), self.encoding)

    def normaliser(self, columns: Sequence[Column]) -> Callable[[Sequence[Any]], Key]:
        return key_normaliser(columns, list(map(self.column, columns)))

    def is_unique(self, columns: Collection[Column]) -> bool:
        return any({column.name for column in columns} >= set(names) for _, names in self.unique)

    def is_partly_unique(self, columns: Collection[Column]) -> bool:
        return any({column.name for column in columns} >= set(names) for names in self.partly_unique)
