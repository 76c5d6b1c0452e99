"""Looks up names that are unique only within something else, such as a rack in a site."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.cells import fold
from hery_pipelines.database.lookup_queries import PlacedName
from hery_pipelines.importing.batch import take
from hery_pipelines.importing.keys import Unwritten
from hery_pipelines.importing.resolve.lookup.cache import NAMES_PER_QUERY, LookupCache, Match
from hery_pipelines.mapping.fields import NameWithin
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.chunking import chunks


class WithinCache(LookupCache):
    """The cache of a lookup that has `within`. It takes each name as a `NameWithin`, and keeps it as a `PlacedName`."""

    outer: Sequence[LookupCache | None] = ()
    """For each field of `within`, its own cache if it is a lookup too."""

    def values_within(self, name: NameWithin, created: Mapping[LookupCache, Mapping[str, Match]]) -> Key:
        """Returns what the record must have in the `within` columns. A record that is not there yet is `Unwritten`."""

        def value(cache: LookupCache | None, given: Any) -> Any:
            if cache is None or given is None:
                return given
            match = created.get(cache, {}).get(cache.key(given)) or cache.match([given])[given]
            return match.id if match.state == "found" else Unwritten(cache.key(given))

        return tuple(map(value, self.outer, name.within))

    def _placed(self, name: Any) -> Any:
        return PlacedName.of(name.name, self.values_within(name, {})) if isinstance(name, NameWithin) else name

    def _searchable(self, names: Iterable[Any]) -> list[Any]:
        placed = (each for each in map(self._placed, names) if isinstance(each, PlacedName))
        return [each for each in placed if Unwritten not in map(type, each.within)]

    def as_stored(self, name: Any) -> Any:
        if isinstance(name, PlacedName):
            return PlacedName.of(super().as_stored(name.name), name.within)
        return name if isinstance(name, NameWithin) else super().as_stored(name)

    def key(self, name: Any) -> str:
        return super().key(self._placed(name))

    def load(self, connection: sa.Connection, names: Iterable[Any]) -> None:
        def searchable(chunk: list[Any]) -> list[Any]:
            placed = [each for each in chunk if isinstance(each, NameWithin)]
            for index, cache in enumerate(self.outer):
                if cache:
                    cache.load(connection, {each.within[index] for each in placed} - {None})
            return self._searchable(chunk)

        super().load(connection, chain.from_iterable(map(searchable, chunks(names, NAMES_PER_QUERY))))

    def reload(self, connection: sa.Connection, names: Sequence[Any], loosely: bool = False) -> None:
        super().reload(connection, self._searchable(names), loosely)

    def match(self, names: Sequence[Any]) -> dict[Any, Match]:
        placed = {name: self._placed(name) for name in names}
        found = super().match(list(placed.values()))
        # The dry run of a workbook knows the records of its earlier sheets by their names alone.
        foreseen = super().match([name.name for name in names if isinstance(name, NameWithin)])
        matches = {}
        for name, match in zip(placed, take(found, placed.values()), strict=True):
            if match.state == "missing" and foreseen[name.name].state in ("pending", "ambiguous"):
                match = Match("pending", name, fold(placed[name]))
            matches[name] = match._replace(name=_plain(match.name) if match.state == "found" else name)
        return matches

    def names_of(self, connection: sa.Connection, ids: Iterable[Any]) -> dict[Any, Any] | None:
        names = super().names_of(connection, ids)
        return names and {each: _plain(name) for each, name in names.items()}

    def ids_named(self, connection: sa.Connection, names: Iterable[str]) -> dict[str, list[Any]]:
        return {}

    def all_names(self, connection: sa.Connection) -> Generator[list[Any], None, None]:
        with closing(super().all_names(connection)) as names:
            yield from (list(map(_plain, chunk)) for chunk in names)


def _plain(name: Any) -> Any:
    return name.name if isinstance(name, PlacedName) else name
