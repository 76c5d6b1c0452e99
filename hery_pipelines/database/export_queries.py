"""Reads the rows of an export, from one snapshot."""

from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Load

from hery_pipelines.codecs.loading import row_loader, selectable
from hery_pipelines.codecs.traits import holds_integers, holds_text
from hery_pipelines.database.connection import snapshot
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.orm import read_attributes
from hery_pipelines.database.select import fetch, scan
from hery_pipelines.errors import ExportError, OptionsError
from hery_pipelines.mapping.fields import Association, AttributeField, Field, Link, ListField
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.scope import Scope, in_scope
from hery_pipelines.sql_types import Expression, Query, Select

EXPORT_ROWS = 2000

ColumnChunk = list[Sequence[Any]]
"""Some rows, column by column."""


def query_chunks(engine: sa.Engine, query: Query) -> Generator[ColumnChunk, None, None]:
    # A model's eager joins would add columns, and repeat rows. SQLAlchemy cannot describe a query with a star.
    if isinstance(query, sa.Select) and "*" not in query.selected_columns:
        models = [each["entity"] for each in query.column_descriptions if each.get("entity") is each["expr"]]
        query = query.options(*(Load(model).lazyload("*") for model in dict.fromkeys(models)))
    with snapshot(engine) as connection, closing(scan(connection, query, EXPORT_ROWS)) as chunks:
        for rows in chunks:
            if len(rows[0]) != len(query.selected_columns):
                raise ExportError(
                    "The query gives other columns than it names, so values would stand under the wrong headings. "
                    "Select each column by itself, in place of text(), * or a model with deferred or joined loading."
                )
            yield list(zip(*rows, strict=True))


def resource_query(
    mapping: TableMapping, fields: Sequence[Field], scope: Scope, where: Expression | None, with_deleted: bool = False
) -> Select:
    """Builds an export's query, with one column per field. A lookup gives its name, and a list its owner's key.

    A property gives nothing, and the row's identity follows in further columns.
    """
    source = mapping.model.source
    names: dict[str, Expression] = {}
    single = [(each, link) for each, link in mapping.links if each.column is not None]
    single = [(each, link) for each, link in single if link.target is not link.referred]
    uses = Counter([*mapping.model.tables, *(link.target.table for _, link in single)])
    for field, link in single:
        # The table gets no alias unless it is used twice, so that `where` can refer to it.
        parent = link.target.table if uses[link.target.table] == 1 else link.target.table.alias()
        refers = parent.c[link.referred.key] == field.column
        source = source.outerjoin(parent, sa.and_(refers, *link.records.restrict(parent, scope, usable=False)))
        names[field.name] = parent.c[link.target.key]
    own = (field.association.owner_referred if isinstance(field, ListField) else field.column for field in fields)
    chosen = (names.get(field.name, column) for field, column in zip(fields, own, strict=True))
    columns = [(sa.null() if column is None else column).label(None) for column in chosen]
    if any(isinstance(each, AttributeField) for each in fields):
        columns += [column.label(None) for column in mapping.identity]
    rows = mapping.model.rows_in(scope) if with_deleted else mapping.live_rows_in(scope)
    query = sa.select(*columns).select_from(source).where(*rows).order_by(*mapping.identity)
    return query if where is None else with_where(query, where, mapping.table.name)


def readable(query: Select) -> Select:
    """Returns the query with its columns selected so that every stored value can be read."""
    return query.with_only_columns(*(selectable(column).label(None) for column in query.selected_columns))


def with_where(query: Select, where: Expression, name: str = "the query") -> Select:
    narrower = query.where(where)
    if len(narrower.get_final_froms()) > len(query.get_final_froms()):
        raise OptionsError(f"where speaks of a table that {name} is not joined to. Use a subquery, such as .has().")
    return narrower


def resource_chunks(
    engine: sa.Engine, mapping: TableMapping, query: Select, fields: Sequence[Field], scope: Scope
) -> Generator[ColumnChunk, None, None]:
    lists = [(index, each.link, each.association) for index, each in enumerate(fields) if isinstance(each, ListField)]
    properties = {index: each.attribute for index, each in enumerate(fields) if isinstance(each, AttributeField)}
    query = readable(query)
    with snapshot(engine) as connection:
        if (lists or properties) and not dialect_of(connection).can_query_while_streaming:
            chunks = _pages(connection, query, mapping.table)
        else:
            chunks = scan(connection, query, EXPORT_ROWS)
        with closing(chunks):
            for rows in chunks:
                columns: ColumnChunk = list(zip(*rows, strict=True))
                for index, link, association in lists:
                    columns[index] = _read_lists(connection, link, association, columns[index], scope)
                if properties:
                    identities = list(zip(*columns[len(fields) :], strict=True))
                    read = read_attributes(connection, mapping, identities, list(properties.values()))
                    for index, values in zip(properties, read, strict=True):
                        columns[index] = values
                yield columns[: len(fields)]


def _pages(connection: sa.Connection, query: Select, table: sa.Table) -> Generator[Sequence[Sequence[Any]], None, None]:
    """Reads rows page by page. MySQL's drivers need this: they drop a streamed result when sent another query."""
    identity, load = list(table.primary_key), row_loader(query.selected_columns, connection.dialect)
    if len(identity) != 1 or not holds_integers(identity[0]):
        # Only for an integer key is "greater than" sure to match the row order, so other tables are read at once.
        yield from map(load, connection.execute(query).freeze()().partitions(EXPORT_ROWS))
        return
    page = first = query.add_columns(identity[0].label(None)).limit(EXPORT_ROWS)
    while rows := connection.execute(page).all():
        yield load([row[:-1] for row in rows])
        page = first.where(identity[0] > rows[-1][-1])


def _read_lists(
    connection: sa.Connection, link: Link, association: Association, owners: Sequence[Any], scope: Mapping[str, Any]
) -> list[list[Any]]:
    joined = association.table.join(link.target.table, association.item == link.referred)
    owner: Expression = association.owner
    if holds_text(owner):
        # Under a collation that ignores case, a link may write its owner's key in another case.
        own = association.owner_referred.table.alias()
        owner = own.c[association.owner_referred.key]
        joined = joined.join(own, sa.and_(owner == association.owner, *in_scope(own, scope)))
    query = sa.select(owner, selectable(link.target)).select_from(joined).where(link.target.is_not(None))
    query = query.where(
        *in_scope(association.table, scope), *link.records.restrict(link.target.table, scope, usable=True)
    )
    names: dict[Any, list[Any]] = {}
    for each, name in fetch(connection, query, [owner], zip(owners)):
        names.setdefault(each, []).append(name)
    return [names.get(each, []) for each in owners]


def has_value(mapping: TableMapping, field: Field, value: Any, scope: Scope) -> Expression:
    """Returns the condition that a field's exported value equals `value`, or that a list contains it."""
    link, association = field.link, field.link and field.link.association
    if link is None or (link.target is link.referred and association is None):
        assert field.column is not None
        return field.column.is_(None) if value is None else field.column == value
    parent = link.target.table.alias()
    name, referring = parent.c[link.target.key], association.item if association else field.column
    related = [
        parent.c[link.referred.key] == referring,
        *link.records.restrict(parent, scope, usable=association is not None),
    ]
    if association:
        related += [association.owner == association.owner_referred, *in_scope(association.table, scope)]
    named = (
        sa.exists()
        .where(*related, name.is_not(None) if value is None else name == value)
        .correlate(*mapping.model.tables)
    )
    return ~named if value is None else named
