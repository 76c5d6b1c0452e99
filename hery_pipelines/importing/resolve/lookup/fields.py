"""Looks up the names in a batch's values, and words the faults of those that cannot be used."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.cells import value_text
from hery_pipelines.database.lookup_queries import LookupQueries
from hery_pipelines.database.related_records import schema_inputs, stand_in
from hery_pipelines.importing.batch import Fault, Faults
from hery_pipelines.importing.context import TargetTables
from hery_pipelines.importing.keys import Unwritten
from hery_pipelines.importing.resolve.lookup.cache import LookupCache, Match
from hery_pipelines.importing.resolve.lookup.within import WithinCache
from hery_pipelines.mapping.fields import Field, Link, LinkedField, ListField, NameWithin
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.model_code import normaliser
from hery_pipelines.messages import listed, quoted
from hery_pipelines.remedies import Remedy
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.disk_dict import Scratch

UNKNOWN = object()
"""The id of a name that has none."""


class Lookups:
    """A resource's lookup caches. Two fields that name the same column share one."""

    def __init__(self, tables: TargetTables, scratch: Scratch, beside: "Lookups | None" = None) -> None:
        """Shares the caches of the lookups `beside` it, so that a parent and its children create a name only once."""
        self.fields, self._scope = [field for field, _ in tables.mapping.links], tables.scope
        self._by_target: dict[tuple[object, ...], LookupCache] = beside._by_target if beside else {}
        self.cache: dict[str, LookupCache] = {}
        for field, link in tables.mapping.links:
            outer = [self.cache.get(name) for name in link.within]
            target: tuple[object, ...] = (
                link.target,
                link.referred,
                link.exact,
                link.model.mapper,
                id(link.records.where),
            )
            if (target := (*target, *link.within.values(), *outer)) not in self._by_target:
                queries = LookupQueries(field, tables.reflected[link.target.table], tables.scope)
                cache = (WithinCache if outer else LookupCache)(link, queries, scratch, _normaliser(tables, link))
                if isinstance(cache, WithinCache):
                    cache.outer = outer
                self._by_target[target] = cache
            self.cache[field.name] = self._by_target[target]

    @property
    def caches(self) -> list[LookupCache]:
        return list(self._by_target.values())

    def match(
        self, field: LinkedField, values: Iterable[Any], connection: sa.Connection | None = None
    ) -> dict[Any, Match]:
        """Returns the match of every name in a field's values. With a connection, new names are looked up."""
        names = field.names_in(values)
        if connection is not None:
            self.cache[field.name].load(connection, names)
        return self.cache[field.name].match(names)

    def key_parts(self, field: LinkedField, values: Sequence[Any]) -> list[Any]:
        """Returns each name's id, or what stands for it in a key until its record is written."""
        matches, key = self.match(field, values).items(), self.cache[field.name].key
        ids = {name: each.id if each.state == "found" else Unwritten(key(each.name)) for name, each in matches}
        return field.translate(values, ids)

    def identity(self, field: Field, values: Sequence[Any]) -> list[Any]:
        """Returns validated values in the form in which they are compared with `stored_identity`."""
        if not isinstance(field, LinkedField):
            return field.codec.identity(values)
        matches = self.match(field, values).items()
        ids = field.translate(values, {name: each.id if each.state == "found" else UNKNOWN for name, each in matches})
        return list(map(frozenset, ids)) if isinstance(field, ListField) else ids

    def schema_inputs(
        self, connection: sa.Connection, field: LinkedField, matches: Mapping[Any, Match]
    ) -> dict[Any, Any]:
        """Returns what the schema sees for each name: the id or the record, or a stand-in if it has none yet."""
        link, cache = field.link, self.cache[field.name]
        stored = schema_inputs(
            connection, link, {each.id for each in matches.values() if each.state == "found"}, self._scope
        )

        def input_for(match: Match) -> Any:
            if match.state == "found":
                return stored[match.id]
            name = getattr(match.name, "name", match.name) if link.within else match.name
            return stand_in(link, cache.placeholder(match, link.id_codec), name, self._scope)

        return {name: input_for(each) for name, each in matches.items()}

    def missing_names(self, field: LinkedField, names: Iterable[Any]) -> set[Any]:
        return {name for name, match in self.cache[field.name].match(list(names)).items() if match.state == "missing"}

    def _outer_names(
        self, inner: LinkedField, outer: LinkedField, values_of: Callable[[str], Mapping[int, Any]]
    ) -> dict[int, Any]:
        values, index = dict(values_of(inner.name)), list(inner.link.within).index(outer.name)
        values |= self._outer_names(inner.held_by[0], inner, values_of) if inner.held_by else {}
        return {n: name.within[index] for n, name in values.items() if isinstance(name, NameWithin)}

    def missing(self, values_of: Callable[[str], Mapping[int, Any]]) -> dict[LinkedField, dict[str, Any]]:
        """Returns the names that have no record, by `key` and in the order of the rows, under their first field."""
        missing: dict[LinkedField, dict[str, Any]] = {field: {} for field in self.fields}
        for cache in self.caches:
            seen = set()
            uses = [self._missing_uses(field, values_of) for field in self.fields if self.cache[field.name] is cache]
            for _, field, name in heapq.merge(*uses, key=itemgetter(0)):
                if (key := cache.key(name)) not in seen:
                    seen.add(key)
                    missing[field][key] = name
        return {field: names for field, names in missing.items() if names}

    def _missing_uses(
        self, field: LinkedField, values_of: Callable[[str], Mapping[int, Any]]
    ) -> Iterator[tuple[int, LinkedField, Any]]:
        values = values_of(field.name)
        # A field that another's record holds is not written, but its record must be there for that one.
        values = {**self._outer_names(field.held_by[0], field, values_of), **values} if field.held_by else values
        if missing := self.missing_names(field, field.names_in(values.values())):
            in_order = {n: values[n] for n in sorted(values)}
            yield from ((n, field, name) for n, name in field.uses_in(in_order) if name in missing)


def _normaliser(tables: TargetTables, link: Link) -> Callable[[Any], Any] | None:
    if link.model.mapper is None or not tables.mapping.uses_orm(link.model):
        return None
    return normaliser(link.model.mapper, link.model.attributes[link.target])


def is_own_id(field: Field, match: Match, row: int) -> bool:
    """Whether a row refers to itself by the very value that it stores, which needs no row to be written first."""
    return match.row == row and field.column is not None and bool(field.link and field.link.exact)


def stored_identity(field: Field, values: Sequence[Any]) -> list[Any]:
    """Returns stored values in the form in which they are compared with `Lookups.identity`."""
    return list(values) if field.link else field.codec.identity(values)


def lookup_fault(field: LinkedField, match: Match) -> Fault | None:
    """Returns the fault that a match causes, or None if the row can be written with it."""
    if match.state in ("found", "pending") or (match.state == "missing" and field.link.create):
        return None
    if match.state == "missing":
        return not_found_fault(field, match)
    table, name = field.link.target.table.name, value_text(match.name)
    if match.state == "deleted":
        message = f"{quoted(name)} was deleted from {table}, and its name cannot be used again. Restore it there first."
        return Fault(field.name, "not_found", message, name)
    if match.state == "ambiguous":
        message = f"{quoted(name)} fits more than one record in {table}. Spell it exactly, or have one of them renamed."
        return Fault(field.name, "ambiguous_match", message, name)
    message = f"{quoted(name)} could not be looked up, because {table} could not be read. Import this row again later."
    return Fault(field.name, "lookup_failed", message, name)


def not_found_fault(field: LinkedField, match: Match) -> Fault:
    name = value_text(match.name)
    if match.state == "pending":
        reason = "is a row of this file that was itself rejected. Mend that row, and import both again."
    else:
        within = f" for this {listed(list(field.link.within))}" if field.link.within else ""
        place = field.link.target.table.name + within
        reason = f"is not in {place}. Check the spelling, or add it there first. {Remedy.MAP_VALUE}"
    option = None if match.state == "pending" else Remedy.MAP_VALUE.option
    return Fault(field.name, "not_found", f"{quoted(name)} {reason}", name, option)


def add_lookup_faults(
    field: LinkedField, values: Mapping[int, Any], matches: Mapping[Any, Match], faults: Faults
) -> None:
    """Adds a fault for each name in `values` that cannot be written."""
    by_name = {name: fault for name, match in matches.items() if (fault := lookup_fault(field, match))}
    if not by_name:
        return
    for n, name in field.uses_in(values):
        if name in by_name:
            faults[n] = [*faults.get(n, ()), by_name[name]]


def key_texts(connection: sa.Connection, mapping: TableMapping, lookups: Lookups, keys: list[Key]) -> list[str]:
    """Returns stored keys as a person knows them, with names in place of ids."""
    columns = []
    for field, values in zip(mapping.key, zip(*keys, strict=True), strict=False):
        names = lookups.cache[field.name].names_of(connection, values) if field.link else None
        columns.append([value_text((names or {}).get(value, value)) for value in values])
    return list(map(", ".join, zip(*columns, strict=True)))
