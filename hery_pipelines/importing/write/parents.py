"""Writes the related records that a batch's lookups name."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.insert import Inserter
from hery_pipelines.database.lookup_queries import PlacedName
from hery_pipelines.importing.batch import Batch, Faults, take
from hery_pipelines.importing.keys import Unwritten
from hery_pipelines.importing.resolve.lookup.cache import LookupCache, Match
from hery_pipelines.importing.resolve.lookup.fields import Lookups, add_lookup_faults, is_own_id, not_found_fault
from hery_pipelines.importing.resolve.lookup.within import WithinCache
from hery_pipelines.importing.resolve.orm.errors import ModelRefusal, refusing
from hery_pipelines.importing.resolve.orm.instances import LookupIds
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.mapping.fields import LinkedField
from hery_pipelines.messages import listed
from hery_pipelines.sql_types import Key, Values

_NOT_FOUND_AGAIN = "a record that is created for it would not be found under this name. Add it to {} first"


@dataclass
class NewParents:
    """The related records that were created for some rows."""

    identities: dict[str, list[Key]] = field(default_factory=dict)
    """The records' identities, by the field that they were created for."""
    matches: dict[LookupCache, dict[str, Match]] = field(default_factory=dict)
    """The records' matches, by cache and folded name."""


class ParentWriter:
    """Gives a batch's names their ids, and creates the records that are missing."""

    def __init__(self, planner: Planner, connection: sa.Connection, batch: Batch) -> None:
        self._planner, self._lookups, self._connection, self._batch = planner, planner.lookups, connection, batch
        self._all_found = True
        self._extended_caches: set[LookupCache] = set()
        self.created: dict[str, list[Key]] = {}

    def reload_missing(self, plan: Plan) -> None:
        """Looks again for the names that had no record, since another writer may have made one."""
        self._all_found = are_all_found(self._lookups, self._batch, plan)
        missing: dict[LookupCache, list[Any]] = {}
        for each, names in self._missing(plan).items():
            missing.setdefault(self._lookups.cache[each.name], []).extend(names.values())
        for cache in filter(missing.__contains__, self._lookups.caches):
            cache.reload(self._connection, missing[cache], loosely=True)

    def unusable_names(self, plan: Plan) -> Faults:
        """Finds the rows whose parent in the same file was not written, or whose name has become ambiguous."""
        faults = Faults()
        for each in () if self._all_found else self._lookups.fields:
            values = plan.written_values(self._batch, each.name)
            matches = self._lookups.match(each, values.values())
            if pending := [match.name for match in matches.values() if match.state == "pending"]:
                self._lookups.cache[each.name].reload(self._connection, pending)
                matches = self._lookups.match(each, values.values())
                for position, name in each.uses_in(values):
                    match = matches[name]
                    if match.state == "pending" and not is_own_id(each, match, self._batch.rows[position]):
                        faults.setdefault(position, []).append(not_found_fault(each, match))
            add_lookup_faults(each, values, matches, faults)
        return faults

    def create(self, plan: Plan, beside: NewParents | None = None) -> NewParents:
        """Inserts the missing records, except those that were just created `beside` these.

        Pass the result to `keep` once it can no longer be rolled back alone.
        """
        new = NewParents(matches=beside.matches if beside else {})
        for each, missing in self._missing(plan).items():
            cache = self._lookups.cache[each.name]
            made = new.matches.get(cache, {})
            if names := {key: name for key, name in missing.items() if key not in made}:
                values = self._new_values(each, list(names.values()), new)
                insert = self._add if each.name in self._planner.model.with_code else self._insert
                new.identities[each.name] = insert(each, values)
                created = cache.read_new(self._connection, new.identities[each.name])
                keys = list(map(cache.key, _placed_names(each, values)) if each.link.within else names)
                if not created.keys() >= set(keys):
                    cause = ValueError(_NOT_FOUND_AGAIN.format(each.link.target.table.name))
                    raise ModelRefusal(cause=cause, field=each.name)
                new.matches[cache] = made | dict(zip(names, take(created, keys), strict=True))
        return new

    def _new_values(self, field: LinkedField, names: list[Any], new: NewParents) -> Values:
        link, cache = field.link, self._lookups.cache[field.name]
        if not isinstance(cache, WithinCache):
            return {link.target: names}
        places = [cache.values_within(name, new.matches) for name in names]
        if Unwritten in map(type, chain.from_iterable(places)):
            raise ModelRefusal(cause=ValueError(f"its {listed(list(link.within))} is not stored"), field=field.name)
        within = zip(link.within.values(), zip(*places, strict=True), strict=True)
        return {link.target: [name.name for name in names], **dict(within)}

    def _insert(self, field: LinkedField, values: Values) -> list[Key]:
        link, tables, count = field.link, self._planner.tables, len(values[field.link.target])
        fixed: Values = {each: [value] * count for each, value in link.records.new_values(tables.scope).items()}
        inserter = Inserter(link.model.table, link.identity, tables.reflected[link.model.table], link.model.defaults)
        return inserter.insert(self._connection, fixed | values, count)

    def _add(self, field: LinkedField, values: Values) -> list[Key]:
        model = self._planner.model
        rows = (dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True))
        with refusing(field.name), model.sessions.writing(self._connection) as session:
            parents = list(model.new_parents(session, field, rows))
            session.flush()
            return model.identities(field.link.model, parents, field.link.identity)

    def ids(self, plan: Plan, new: NewParents) -> LookupIds:
        found = {}
        for each in self._lookups.fields:
            values, ids = plan.written_values(self._batch, each.name), {}
            cache = self._lookups.cache[each.name]
            created = new.matches.get(cache, {})
            for name, match in self._lookups.match(each, values.values()).items():
                if match.state == "pending":  # Only a row's reference to itself still is, and that name is its id.
                    ids[name] = name
                else:
                    ids[name] = match.id if match.state == "found" else created[cache.key(name)].id
            found[each.name] = dict(zip(values, each.translate(values.values(), ids), strict=True))
        return found

    def keep(self, new: NewParents) -> None:
        for name, identities in new.identities.items():
            self.created.setdefault(name, []).extend(identities)
        for cache, matches in new.matches.items():
            cache.add(matches.values())
            self._extended_caches.add(cache)

    def finish(self) -> None:
        for cache in self._extended_caches:
            cache.mark_up_to_date(self._connection)

    def _missing(self, plan: Plan) -> dict[LinkedField, dict[str, Any]]:
        return {} if self._all_found else self._lookups.missing(partial(plan.written_values, self._batch))


def _placed_names(field: LinkedField, values: Values) -> Iterator[PlacedName]:
    places = zip(*take(values, field.link.within.values()), strict=True)
    return map(PlacedName.of, values[field.link.target], places)


def are_all_found(lookups: Lookups, batch: Batch, plan: Plan) -> bool:
    """Whether every name that the plan writes has its record."""
    new = plan.new_values(batch)
    return all(
        match.state == "found"
        for each in lookups.fields
        for values in (new.part(each.name, plan.creates), [one.values.get(each.name) for one in plan.updates.values()])
        for match in lookups.match(each, values).values()
    )
