"""Measures stored rows without reading them, so that a batch can be limited in bytes."""

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce

import sqlalchemy as sa

from hery_pipelines.codecs.traits import may_be_large
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.names import untyped
from hery_pipelines.database.raw.owned_rows import OwnedRows
from hery_pipelines.database.select import fetch
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.sql_types import Expression, Key
from hery_pipelines.storage.chunking import BATCH_BYTES, LIST_ITEM_BYTES, chunks

_SCANNED_PER_ROW = 20
"""Scanning this many rows of a table costs less than measuring one row by its key."""


def row_sizes(connection: sa.Connection, owned: OwnedRows, ids: Sequence[Key], names: Iterable[str]) -> Counter[Key]:
    """Returns by raw id about how many bytes these columns of each row take, with the rows that it owns."""
    sizes, own = Counter[Key](), owned.owner
    if (size := _size(connection, own.clause, own.live, names)) is not None:
        sizes.update(
            {row[1:]: row[0] for row in fetch(connection, sa.select(size, *own.raw_ids()), own.id_columns, ids)}
        )
    for table in owned.tables.values():
        raw, referring = table.raw, [column.name for column in table.owner_key]
        columns, size = (
            [raw.clause.c[name] for name in referring],
            _size(connection, raw.clause, raw.live, raw.live.columns),
        )
        total = sa.func.count() * LIST_ITEM_BYTES + (0 if size is None else sa.func.sum(size))
        query = sa.select(total, *map(raw.raw, columns, referring))
        owners = owned.owner_keys(connection, table, ids)
        found = fetch(connection, query.group_by(*columns), columns, {key for key in owners if None not in key})
        totals = {row[1:]: int(row[0]) for row in found}
        sizes.update({each: totals.get(owner, 0) for each, owner in zip(ids, owners, strict=True)})
    return sizes


def may_have_large_rows(
    connection: sa.Connection,
    mapping: TableMapping,
    live: ReflectedTable,
    names: Iterable[str],
    batch_rows: int,
    file_rows: int,
) -> bool:
    """Returns False if a short scan shows that no batch of the table's rows can be far above `BATCH_BYTES`."""
    clause = untyped(mapping.table.name, connection.schema_for_object(mapping.table), live.columns)
    if mapping.lists or mapping.children or mapping.model.all_extensions:
        return connection.scalar(sa.select(1).select_from(clause).limit(1)) is not None
    if (size := _size(connection, clause, live, names)) is None:
        return False
    limit = _SCANNED_PER_ROW * file_rows
    rows = sa.select(size.label("size")).limit(limit).subquery()
    large = sa.func.sum(sa.case((rows.c.size > BATCH_BYTES // batch_rows, rows.c.size), else_=0))
    count, total = connection.execute(sa.select(sa.func.count(), large)).one()
    return bool(count == limit or (total or 0) > BATCH_BYTES)


def _size(
    connection: sa.Connection, clause: sa.TableClause, live: ReflectedTable, names: Iterable[str]
) -> Expression | None:
    """Selects the size of those of the columns that may be large."""
    columns = [
        live.columns[name] for name in names if name in live.columns and may_be_large(live.columns[name]["type"])
    ]
    sizes = (sa.func.coalesce(dialect_of(connection).size_of(clause.c[each["name"]], each), 0) for each in columns)
    # In groups, since SQLite limits the depth of an expression.
    groups = [sa.func.coalesce(reduce(operator.add, each), 0) for each in chunks(sizes, 100)]
    return reduce(operator.add, groups) if groups else None
