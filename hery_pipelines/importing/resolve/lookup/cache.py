"""The per-run cache that turns one column's names into ids."""

import hashlib
import logging
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import sqlalchemy as sa

from hery_pipelines.codecs.cells import fold, value_text
from hery_pipelines.codecs.codec import Codec
from hery_pipelines.codecs.traits import holds_names
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.errors import first_line, is_transient
from hery_pipelines.database.lookup_queries import LookupQueries
from hery_pipelines.importing.batch import take
from hery_pipelines.importing.validate.validation_pass import KnownId
from hery_pipelines.mapping.fields import Link
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.chunking import chunks
from hery_pipelines.storage.disk_dict import DiskDict, Scratch

T = TypeVar("T")

NAMES_PER_QUERY = 5000
RECENT_NAMES = 5000

log = logging.getLogger("hery_pipelines")


class Match(NamedTuple):
    """The result of looking up a name. A `pending` record is one that the file's `row` has yet to write."""

    state: Literal["found", "missing", "pending", "ambiguous", "deleted", "failed"]
    name: Any
    id: Any = None
    row: int | None = None


_Records = tuple[tuple[Any, ...], ...]
"""The matches of one folded name. Plain tuples are fast to pickle, and the garbage collector passes over them."""


class LookupCache:
    """Caches the lookups in one column. What is added after `begin` is kept only if `commit` follows."""

    def __init__(
        self, link: Link, queries: LookupQueries, scratch: Scratch, normalise: Callable[[Any], Any] | None
    ) -> None:
        """`normalise` gives a name as the related model would store it, if that model has code for it."""
        self.link, self._queries, self._normalise = link, queries, normalise
        self._blocked: DiskDict[str, None] = scratch.dictionary()
        """The missing names that a deleted record keeps from being created."""
        self._loose = holds_names(link.target) and not link.exact
        self._queried: DiskDict[str, None] = scratch.dictionary()
        self._failed: DiskDict[str, None] = scratch.dictionary()
        self._unmatched: DiskDict[str, list[str]] = scratch.dictionary()
        """The names that are yet to be sought loosely, by their folded form."""
        self._has_all = False
        self._records: DiskDict[str, _Records] = scratch.dictionary()
        self._names: DiskDict[str, Any] = scratch.dictionary()
        self._recent: dict[Any, Match] = {}
        """Recent matches, which are valid until a record is added."""
        self._mark: Any = None
        self._follows_additions = True
        """Whether the cache has every record that was added before the mark. If not, each batch has to search."""
        self._tentative: dict[str, _Records] | None = None
        self._tentative_mark: Any = None

    def as_stored(self, name: Any) -> Any:
        return name if self._normalise is None or isinstance(name, KnownId) else self._normalise(name)

    def key(self, name: Any) -> str:
        """Returns a text that is the same for the names that would become one new record."""
        return fold(self.as_stored(name) if self._normalise else name)

    def load(self, connection: sa.Connection, names: Iterable[Any]) -> None:
        """Looks up the new names exactly, and then those not found loosely, in one scan of the table."""
        for number, chunk in enumerate(() if self._has_all else chunks(names, NAMES_PER_QUERY)):
            if number == 1 and self._try_read(connection, self._load_small_table):
                return
            self._load_exact(connection, chunk)
        if self._unmatched:
            if self._try_read(connection, self._scan) is None:
                self._failed.update((text, None) for texts in self._unmatched.values() for text in texts)
            self._unmatched.clear()

    def _load_small_table(self, connection: sa.Connection) -> bool:
        """Reads all records if there are few, which is faster than asking for each of many names."""
        mark = self._queries.watermark(connection)
        if (rows := self._queries.read_if_few(connection, 2 * NAMES_PER_QUERY)) is not None:
            self._add_rows(rows)
            self._unmatched.clear()
            self._has_all, self._mark = True, mark
        return self._has_all

    def _load_exact(self, connection: sa.Connection, names: list[Any]) -> None:
        names += list(filter(None, map(self.as_stored, names))) if self._normalise else []
        new = {value_text(name): name for name in names if not isinstance(name, KnownId)}
        if not (new := {text: new[text] for text in new.keys() - self._queried.get_many(new).keys()}):
            return
        self._recent = {}
        if (rows := self._try_read(connection, partial(self._queries.named, names=new.values()))) is None:
            self._failed.update((text, None) for text in new)
        else:
            self._add_rows(rows)
            absent = new.keys() - {value_text(name) for _, name in rows}
            blocking = self._queries.blocking(connection, take(new, absent))
            self._blocked.update((value_text(name), None) for _, name in blocking)
            self._add_unmatched(absent if self._loose else ())
        self._queried.update((text, None) for text in new)

    def _add_unmatched(self, texts: Collection[str]) -> None:
        spellings = self._unmatched.get_many(set(map(fold, texts)))
        for text in texts:
            spellings.setdefault(fold(text), []).append(text)
        self._unmatched.update(spellings.items())

    def _scan(self, connection: sa.Connection) -> bool:
        self._mark = self._queries.watermark(connection)
        if len(self._unmatched) <= NAMES_PER_QUERY:
            self._add_resembling(connection, [key for key, _ in self._unmatched.items()])
            return True
        for rows in self._queries.read_all(connection):
            folded = [fold(name) for _, name in rows]
            hits = self._unmatched.get_many(folded)
            self._add_rows(row for row, each in zip(rows, folded, strict=True) if each in hits)
        return True

    def _add_resembling(self, connection: sa.Connection, folded: Iterable[str]) -> None:
        for wanted in map(set, chunks(folded, NAMES_PER_QUERY)):
            for rows in self._queries.resembling(connection, wanted):
                self._add_rows(row for row in rows if fold(row[1]) in wanted)

    def _try_read(self, connection: sa.Connection, read: Callable[[sa.Connection], T]) -> T | None:
        """Returns the result of a query, or None if the table cannot be read."""
        try:
            with dialect_of(connection).recoverable(connection):
                return read(connection)
        except (sa.exc.StatementError, LookupError, ValueError) as error:
            if is_transient(error):
                raise
            log.warning("%s could not be read: %s.", self.link.target.table.name, first_line(error))
            return None

    def _add_rows(self, rows: Iterable[Sequence[Any]]) -> None:
        self.add(Match("found", name, id_) for id_, name in rows if id_ is not None and name is not None)

    def add(self, matches: Iterable[Match]) -> None:
        records = list(map(tuple, matches))
        keys = [fold(name) for _, name, _, _ in records]
        known = self._known(set(keys))
        if records:
            self._recent = {}
        for key, record in zip(keys, records, strict=True):
            known[key] = _with_record(known[key], Match._make(record)) if key in known else (record,)
        if self._tentative is None:
            self._save(known)
        else:
            self._tentative.update(known)

    def _save(self, records: Mapping[str, _Records]) -> None:
        self._records.update((key, records[key]) for key in sorted(records))

    def _known(self, keys: set[str]) -> dict[str, _Records]:
        tentative = self._tentative or {}
        return self._records.get_many(keys) | {key: tentative[key] for key in keys & tentative.keys()}

    def match(self, names: Sequence[Any]) -> dict[Any, Match]:
        """Returns the match of each name. The names must have been loaded."""
        if self._recent.keys() >= set(names):
            return {name: self._recent[name] for name in names}
        matches = self._match_as_written(names)
        if self._normalise or self._blocked:
            self._match_as_stored(matches)
        self._recent = (self._recent if len(self._recent) < RECENT_NAMES else {}) | matches
        return matches

    def _match_as_stored(self, matches: dict[Any, Match]) -> None:
        """Settles the missing names that the model would store as those of other records, or of deleted ones."""
        missing = {name: self.as_stored(name) for name, match in matches.items() if match.state == "missing"}
        again = self._match_as_written(list(missing.values())) if self._normalise else {}
        blocked = self._blocked.get_many(map(value_text, missing.values()))
        for name, stored in missing.items():
            if stored in again and again[stored].state != "missing":
                matches[name] = again[stored]
            elif value_text(stored) in blocked:
                matches[name] = Match("deleted", name)

    def _match_as_written(self, names: Sequence[Any]) -> dict[Any, Match]:
        matches = {name: Match("found", name, name.id) for name in names if isinstance(name, KnownId)}
        folded = {name: fold(name) for name in names if name not in matches}
        known, failed = self._known(set(folded.values())), self._failed.get_many(map(value_text, folded))
        for name, key in folded.items():
            if failed and value_text(name) in failed:
                matches[name] = Match("failed", name)
            elif (records := known.get(key)) is None:
                matches[name] = Match("missing", name)
            elif len(records) == 1 and self._loose:
                matches[name] = Match._make(records[0])
            else:
                alike = list(map(Match._make, records))
                fitting = [each for each in alike if each.name == name] or (alike if self._loose else [])
                matches[name] = fitting[0] if len(fitting) == 1 else Match("ambiguous" if fitting else "missing", name)
        return matches

    def names_of(self, connection: sa.Connection, ids: Iterable[Any]) -> dict[Any, Any] | None:
        """Returns each id's name, or None if the table cannot be read. An unknown or out-of-scope id has no name."""
        texts = {value_text(each): each for each in ids if each is not None}
        known = self._names.get_many(texts)
        if unknown := [each for text, each in texts.items() if text not in known]:
            if (rows := self._try_read(connection, partial(self._queries.with_ids, ids=unknown))) is None:
                return None
            loaded = dict.fromkeys(map(value_text, unknown)) | {value_text(each): name for each, name in rows}
            self._names.update(loaded.items())
            known |= loaded
        return {each: known[text] for text, each in texts.items()}

    def all_names(self, connection: sa.Connection) -> Generator[list[Any], None, None]:
        """Yields the names of all records that a cell may name, in chunks."""
        with closing(self._queries.read_all(connection)) as chunks:
            yield from ([name for _, name in rows if name is not None] for rows in chunks)

    def folded_names_if_few(self, connection: sa.Connection) -> set[str] | None:
        rows = self._try_read(connection, partial(self._queries.read_if_few, most=NAMES_PER_QUERY))
        return None if rows is None else {fold(name) for _, name in rows}

    def ids_named(self, connection: sa.Connection, names: Iterable[str]) -> dict[str, list[Any]]:
        """Returns the ids of the records that have exactly these names, without caching them."""
        ids: dict[str, list[Any]] = {}
        for each, name in self._try_read(connection, partial(self._queries.named, names=names)) or ():
            ids.setdefault(name, []).append(each)
        return ids

    def reload(self, connection: sa.Connection, names: Sequence[Any], loosely: bool = False) -> None:
        """Looks up again names that were missing or pending."""
        self._add_rows(self._queries.named(connection, {*names, *map(self.as_stored, names)}))
        if not (loosely and self._loose):
            return
        added = self._queries.added_since(connection, self._mark) if self._follows_additions else None
        if added is None:
            self._follows_additions = False
            self._add_resembling(connection, {*map(fold, names), *map(self.key, names)})
            return
        for rows in added:
            self._add_rows(rows)
        self.mark_up_to_date(connection)

    def mark_up_to_date(self, connection: sa.Connection) -> None:
        """Records that the cache has seen every record so far, so that `reload` reads only newer ones."""
        self._tentative_mark = self._queries.watermark(connection)

    def read_new(self, connection: sa.Connection, identities: Sequence[Key]) -> dict[str, Match]:
        """Returns the usable ones of some new records, by `key`. They may be rolled back, and so are not cached."""
        rows = self._queries.with_identities(connection, identities)
        return {fold(name): Match("found", name, each) for each, name in rows}

    def begin(self) -> None:
        if self._tentative:  # It was rolled back.
            self._recent = {}
        self._tentative, self._tentative_mark = {}, self._mark

    def commit(self) -> None:
        self._save(self._tentative or {})
        self._tentative, self._mark = None, self._tentative_mark

    def placeholder(self, match: Match, codec: Codec) -> Any:
        """Returns a record's id, or a distinct stand-in if it is yet to be created."""
        if match.state == "found":
            return match.id
        return codec.placeholder_id(hashlib.blake2b(self.key(match.name).encode(), digest_size=16).digest())


def _with_record(records: _Records, new: Match) -> _Records:
    others = list(map(Match._make, records))
    # Keep at most two records per name: two already make it ambiguous.
    if new in others or sum(other.name == new.name for other in others) >= 2:
        return records
    if new.state == "found":  # The row that was to bring this name is written.
        others = [other for other in others if (other.state, other.name) != ("pending", new.name)]
    return tuple(map(tuple, [*others, new]))
