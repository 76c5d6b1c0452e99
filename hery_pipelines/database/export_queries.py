"""Reads the rows of an export, from one snapshot."""

from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Load

from hery_pipelines.codecs.loading import row_loader, selectable
from hery_pipelines.codecs.traits import holds_integers, holds_text
from hery_pipelines.database.connection import snapshot
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.orm import read_attributes
from hery_pipelines.database.select import fetch, scan_whole_rows, sized_pages
from hery_pipelines.errors import ExportError, OptionsError
from hery_pipelines.mapping.fields import (
    Association,
    AttributeField,
    Field,
    Link,
    LinkedField,
    ListField,
    of_record,
    stored_value,
)
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.scope import Scope, in_scope
from hery_pipelines.sql_types import Column, Expression, Query, Select

ColumnChunk = list[Sequence[Any]]
"""Some rows, column by column."""


def query_chunks(engine: sa.Engine, query: Query) -> Generator[ColumnChunk, None, None]:
    # A model's eager joins would add columns, and repeat rows. SQLAlchemy cannot describe a query with a star.
    if isinstance(query, sa.Select) and "*" not in query.selected_columns:
        models = [each["entity"] for each in query.column_descriptions if each.get("entity") is each["expr"]]
        query = query.options(*(Load(model).lazyload("*") for model in dict.fromkeys(models)))
    with snapshot(engine) as connection, closing(scan_whole_rows(connection, query)) as chunks:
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
    """Builds an export's query, with one column per field, and a row for each child if a field is theirs.

    A lookup gives its name, and a list its owner's key. A property gives nothing, and the identities of the rows that
    have properties follow in further columns.
    """
    of_children = mapping.of_children(fields)
    own = [each for each in fields if each not in of_children]
    source, values = _joined_names(mapping, own, scope)
    identities = list[Expression](mapping.identity * bool(_properties(own)))
    order = list[Expression](mapping.identity)
    if mapping.children and of_children:
        children, size = mapping.children, len(of_children)
        lines = resource_query(children.mapping, of_children, scope, None).order_by(None)
        keys = [each.label(None) for each in (children.owner, *children.mapping.identity)]
        subquery = lines.with_only_columns(*list(lines.selected_columns)[:size], *keys).subquery()
        owner, *identity = list(subquery.c)[size:]
        source, order = source.outerjoin(subquery, owner == children.owner_referred), [*order, *identity]
        values |= dict(zip(of_children, subquery.c, strict=False))
        identities += identity * bool(_properties(of_children))
    columns = [each.label(None) for each in (*(values[field] for field in fields), *identities)]
    rows = mapping.model.rows_in(scope) if with_deleted else mapping.live_rows_in(scope)
    query = sa.select(*columns).select_from(source).where(*rows).order_by(*order)
    return query if where is None else with_where(query, where, mapping.table.name)


def _joined_names(
    mapping: TableMapping, fields: Sequence[Field], scope: Scope
) -> tuple[sa.FromClause, dict[Field, Expression]]:
    """Returns the resource's tables joined to those of its lookups, and what is selected for each field."""
    source = mapping.model.source
    own = (each.association.owner_referred if isinstance(each, ListField) else each.column for each in fields)
    values: dict[Field, Expression] = {
        each: sa.null() if column is None else column for each, column in zip(fields, own, strict=True)
    }
    single = [(each, link) for each, link in mapping.links if each.column is not None]
    single = [(each, link) for each, link in single if link.target is not link.referred]
    uses = Counter([*mapping.model.tables, *(link.target.table for _, link in single)])
    for field, link in single:
        # The table gets no alias unless it is used twice, so that `where` can refer to it.
        parent = link.target.table if uses[link.target.table] == 1 else link.target.table.alias()
        refers = parent.c[link.referred.key] == field.column
        source = source.outerjoin(parent, sa.and_(refers, *link.records.restrict(parent, scope, usable=False)))
        values[field] = parent.c[link.target.key]
    for each in (field for field in fields if field.held_by):
        values[each] = (
            of_record(each, each.link.target, scope) if isinstance(each, LinkedField) else stored_value(each, scope)
        )
    return source, values


def _properties(fields: Iterable[Field]) -> list[Field]:
    return [each for each in fields if isinstance(each, AttributeField)]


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
    of_children = mapping.of_children(fields)
    levels = [(mapping, _properties(each for each in fields if each not in of_children))]
    levels += [(mapping.children.mapping, _properties(of_children))] if mapping.children else []
    query = readable(query)
    with snapshot(engine) as connection:
        if (lists or _properties(fields)) and not dialect_of(connection).can_query_while_streaming:
            chunks = _pages(connection, query, [] if of_children else list(mapping.table.primary_key))
        else:
            chunks = scan_whole_rows(connection, query)
        with closing(chunks):
            for rows in chunks:
                columns: ColumnChunk = list(zip(*rows, strict=True))
                for index, link, association in lists:
                    columns[index] = _read_lists(connection, link, association, columns[index], scope)
                parts = iter(columns[len(fields) :])
                for level, properties in (each for each in levels if each[1]):
                    identities = list(zip(*islice(parts, len(level.identity)), strict=True))
                    read = read_attributes(connection, level, identities, [each.attribute for each in properties])
                    for each, values in zip(properties, read, strict=True):
                        columns[fields.index(each)] = values
                yield columns[: len(fields)]


def _pages(
    connection: sa.Connection, query: Select, identity: Sequence[Column]
) -> Generator[Sequence[Sequence[Any]], None, None]:
    """Reads rows page by page. MySQL's drivers need this: they drop a streamed result when sent another query."""
    load = row_loader(query.selected_columns, connection.dialect)
    if len(identity) != 1 or not holds_integers(identity[0]):
        # Only for an integer key is "greater than" sure to match the row order, so other tables are read at once.
        yield from map(load, sized_pages(connection.execute(query).freeze()().fetchmany))
        return
    rest = whole = query.add_columns(identity[0].label(None))

    def next_page(count: int) -> Sequence[Sequence[Any]]:
        nonlocal rest
        if rows := connection.execute(rest.limit(count)).all():
            rest = whole.where(identity[0] > rows[-1][-1])
        return [row[:-1] for row in rows]

    yield from map(load, sized_pages(next_page))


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
    for each, name in fetch(connection, query, [owner], dict.fromkeys(zip(owners))):
        names.setdefault(each, []).append(name)
    return [names.get(each, []) for each in owners]


def has_value(mapping: TableMapping, field: Field, value: Any, scope: Scope) -> Expression:
    """Returns the condition that a field's exported value equals `value`, or that a list contains it."""
    link, association = field.link, field.link and field.link.association
    if link is None or (link.target is link.referred and association is None):
        return stored_value(field, scope).is_(None) if value is None else stored_value(field, scope) == value
    parent = link.target.table.alias()
    name, referring = parent.c[link.target.key], association.item if association else stored_value(field, scope)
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
