"""Inserts rows that are given column by column: by COPY on PostgreSQL where that does the same, else portably."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from hery_pipelines.codecs.loading import row_loader
from hery_pipelines.codecs.packed import PackedColumn
from hery_pipelines.codecs.traits import is_json
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.constraint_errors import isolate_bad_rows, try_in_savepoint
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.postgresql.copy_in import Copy, CopyPlanner
from hery_pipelines.database.dialects.postgresql.sequences import advance_sequence
from hery_pipelines.database.dialects.postgresql.text_format import needs_cast
from hery_pipelines.database.errors import SkippedRowError
from hery_pipelines.mapping.columns import Defaults, has_insert_default, plain_default
from hery_pipelines.sql_types import Column, Key, Values

MOST_REFUSED = 100
"""Finding more refused rows in one COPY would keep the next batch waiting for too long."""


class _Omitted:
    pass


OMITTED = _Omitted()
"""Replaces a value to say that the column's default applies to this row."""


class RefusedRow(NamedTuple):
    error: Exception
    copy: Copy
    """The COPY of this row alone."""

    def is_still_refused(self, connection: sa.Connection) -> bool:
        """Sends the row again. If that works, the caller must roll it back."""
        return isinstance(try_in_savepoint(connection, [self], lambda _: self.copy.send(connection)), Exception)


class Inserter:
    """Inserts rows into one table, and applies the model's defaults."""

    def __init__(self, table: sa.Table, identity: Sequence[Column], live: ReflectedTable, defaults: Defaults) -> None:
        self._table, self._identity, self._live = table, identity, live
        self._defaults = {column: make for column in table.columns if (make := plain_default(column.default))}
        self._defaults.update(defaults)
        self._copy = CopyPlanner(table, identity, live)

    def insert(self, connection: sa.Connection, values: Mapping[Column, Sequence[Any]], size: int) -> list[Key]:
        """Inserts the rows, and returns the identity of each."""
        filled, with_omitted = self._with_defaults(values, size), self._using_server_defaults(values)
        if not with_omitted:
            return self._insert_group(connection, filled, size)

        groups: dict[tuple[bool, ...], list[int]] = {}
        for position, row in enumerate(zip(*(values[column] for column in with_omitted), strict=True)):
            groups.setdefault(tuple(value is OMITTED for value in row), []).append(position)
        identities: list[Key] = [()] * size
        for pattern, positions in sorted(groups.items()):  # Given ids go first, so that generated ones avoid them.
            omitted = {column for column, is_omitted in zip(with_omitted, pattern, strict=True) if is_omitted}
            group: Values = {c: [cells[n] for n in positions] for c, cells in filled.items() if c not in omitted}
            inserted = self._insert_group(connection, group, len(positions))
            for position, identity in zip(positions, inserted, strict=True):
                identities[position] = identity
        return identities

    def prepare_copy(self, connection: sa.Connection, values: Values, size: int) -> Copy | None:
        """Prepares the rows as a single COPY. Returns None, without using up any id, if one COPY is not enough."""
        if self._using_server_defaults(values) or not self._copy.suits({*values, *self._defaults}):
            return None
        if self._needs_cast(filled := self._with_defaults(values, size)):
            return None
        self._advance_sequence(connection, filled)
        return self._copy.prepare(connection, filled, size)

    def _with_defaults(self, values: Mapping[Column, Sequence[Any]], size: int) -> Values:
        filled: Values = dict(values)
        for column, make in self._defaults.items():
            if column not in values:
                filled[column] = [make() for _ in range(size)]
            elif _has_omitted(values[column]):
                filled[column] = [make() if value is OMITTED else value for value in values[column]]
        return filled

    def _needs_cast(self, values: Values) -> bool:
        made = (column for column in self._defaults if not isinstance(values[column], PackedColumn))
        return any(needs_cast(column, values[column]) for column in made)

    def _using_server_defaults(self, values: Mapping[Column, Sequence[Any]]) -> list[Column]:
        return [column for column, cells in values.items() if column not in self._defaults and _has_omitted(cells)]

    def _insert_group(self, connection: sa.Connection, values: Values, size: int) -> list[Key]:
        self._advance_sequence(connection, values)
        if self._copy.suits(set(values)) and not self._needs_cast(values):
            return self._copy.prepare(connection, values, size).send(connection)
        return self._execute(connection, values, size)

    def _advance_sequence(self, connection: sa.Connection, values: Values) -> None:
        serial = self._table.autoincrement_column
        if serial is not None and serial in values and self._live.sequence:
            advance_sequence(connection, self._live.sequence, max(values[serial]))

    def _execute(self, connection: sa.Connection, values: Values, size: int) -> list[Key]:
        if any(getattr(each.default, "is_callable", False) for each in self._table.columns if each not in values):
            # A default that reads the rest of its row finds None for an unset column, as it does under the ORM.
            unset = (each for each in self._table.columns if each.nullable and not has_insert_default(each))
            plain = (each for each in unset if self._live.columns[each.name]["default"] is None and not is_json(each))
            values = {**{each: [None] * size for each in plain}, **values}
        columns = [
            [sa.null() if v is None else v for v in cells] if is_json(c) else cells for c, cells in values.items()
        ]
        keys = [column.key for column in values]
        rows = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)] if keys else [{}] * size
        given = [self._live.columns[column.name].get("identity") for column in values]
        always = dialect_of(connection).overriding_identity and any(each and each["always"] for each in given)
        statement = _OverridingInsert(self._table) if always else self._table.insert()
        # With RETURNING, a policy refuses a row that it would hide. Such a row could not be found again, or undone.
        if all(column in values for column in self._identity) and not self._live.row_security:
            count = connection.execute(statement.execution_options(preserve_rowcount=True), rows).rowcount
            identities = list(zip(*(values[column] for column in self._identity), strict=True))
        elif keys and self._returns_in_order(connection):
            returning = statement.returning(*self._identity, sort_by_parameter_order=True)
            clean = row_loader(self._identity, connection.dialect)
            identities = list(map(tuple, clean(connection.execute(returning, rows).all())))
            count = len(identities)
        elif dialect_of(connection).has_sequences:
            returning = statement.returning(*self._identity)
            identities = [tuple(each) for row in rows for each in connection.execute(returning, row)]
            count = len(identities)
        else:
            results = [connection.execute(statement, row) for row in rows]
            identities, count = [tuple(result.inserted_primary_key or ()) for result in results], size
            count -= sum(result.rowcount == 0 for result in results)
        if self._live.counts_writes and count not in (size, -1):
            raise SkippedRowError
        return identities

    def _returns_in_order(self, connection: sa.Connection) -> bool:
        """Whether one statement can report which row got which id. SQLAlchemy assumes that generated ids ascend."""
        # SQLAlchemy has this from 2.0.10.
        can_sort = getattr(connection.dialect, "insert_executemany_returning_sort_by_parameter_order", False)
        if not can_sort or any(column.nullable for column in self._identity):
            return False
        if dialect_of(connection).has_sequences and self._table.autoincrement_column is not None:
            return self._live.sequence is not None and self._live.sequence.is_default and self._live.sequence.ascending
        return True


def copy_good_rows(connection: sa.Connection, copy: Copy) -> list[Key | RefusedRow]:
    """Returns for each row its identity, or why the database refused it. Raises if it refuses many."""
    results, refused = list[Key | RefusedRow](copy.identities), 0

    def send(indexes: Sequence[int]) -> None:
        copy.part(indexes[0], indexes[-1] + 1).send(connection)

    for indexes, result in isolate_bad_rows(connection, range(len(results)), send):
        if isinstance(result, Exception):
            results[indexes[0]] = RefusedRow(result, copy.part(indexes[0], indexes[0] + 1))
            refused += 1
            if refused > MOST_REFUSED:
                raise result
    return results


class _OverridingInsert(sa.Insert):
    """An INSERT that may give a value to a GENERATED ALWAYS column, as COPY may."""

    inherit_cache = True


@compiles(_OverridingInsert)
def _overriding(statement: _OverridingInsert, compiler: SQLCompiler, **options: Any) -> str:
    text: str = compiler.visit_insert(statement, **options)  # type: ignore[no-untyped-call]
    return text.replace(") VALUES (", ") OVERRIDING SYSTEM VALUE VALUES (", 1)


def _has_omitted(values: Sequence[Any]) -> bool:
    return not isinstance(values, PackedColumn) and _Omitted in set(map(type, values))
