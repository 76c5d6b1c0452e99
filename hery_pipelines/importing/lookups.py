"""A resource's lookups, and what the names in a batch's values stand for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from hery_pipelines.cells.spelled import Spelled, spell
from hery_pipelines.database.live import LiveTable
from hery_pipelines.database.parents import Parents
from hery_pipelines.database.scratch import Scratch
from hery_pipelines.fields import Column, Field, Link
from hery_pipelines.importing.name_book import Match, NameBook


def is_own_id(field: Field, match: Match, row: int) -> bool:
    """Whether a row refers to itself by the very value that it stores, which needs no row to be written first."""
    return match.row == row and field.column is not None and bool(field.link and field.link.exact)


class Lookups:
    """A resource's name books. Two fields that name the same column share one."""

    def __init__(
        self,
        links: Sequence[tuple[Field, Link]],
        live: Mapping[sa.Table, LiveTable],
        scope: dict[str, Any],
        scratch: Scratch,
    ) -> None:
        books: dict[tuple[Column, Column, bool], NameBook] = {}
        self.book: dict[str, NameBook] = {}
        for field, link in links:
            question = link.target, link.referred, link.exact
            if question not in books:
                books[question] = NameBook(link, Parents(link, live[link.target.table], scope), scratch)
            self.book[field.name] = books[question]
        self.books, self.fields = list(books.values()), [field for field, _ in links]

    def match(self, field: Field, values: Iterable[Any], connection: sa.Connection | None = None) -> dict[Any, Match]:
        """For every name in a field's values. With a connection, names that are new are looked up."""
        names = names_in(field, values)
        if connection is not None:
            self.book[field.name].learn(connection, names)
        return self.book[field.name].match(names)

    def missing(self, values_of: Callable[[str], Mapping[int, Any]]) -> list[tuple[int, Field, Any]]:
        """Each use of a name that has no record, as a position, a field and the name, in the order of the rows."""
        uses = []
        for field in self.fields:
            values = values_of(field.name)
            missing = {name for name, match in self.match(field, values.values()).items() if match.state == "missing"}
            if missing and field.association:
                uses += [(n, field, name) for n, names in values.items() for name in names if name in missing]
            elif missing:
                uses += [(n, field, name) for n, name in values.items() if name in missing]
        return sorted(uses, key=lambda use: use[0])


def ids_for(names: Sequence[Any], matches: Mapping[Any, Match]) -> Sequence[Any]:
    """Each name's id, or None if it has none. Plain names give plain ids, still as text."""
    ids = {name: match.id for name, match in matches.items() if match.state == "found"}
    if isinstance(names, Spelled) and names.kind is str and (spelled := spell(list(ids.values()))):
        text_of = dict.fromkeys([*matches, ""], "") | dict(zip(ids, spelled.texts, strict=True))
        return Spelled(spelled.kind, "\0".join(map(text_of.__getitem__, names.texts)), len(names))
    return list(map(ids.get, names))


def names_in(field: Field, values: Iterable[Any]) -> list[Any]:
    """The distinct names, in order."""
    if isinstance(values, Spelled):
        return values.distinct
    names = dict.fromkeys((name for each in values for name in each or ()) if field.association else values)
    names.pop(None, None)
    return list(names)
