"""The per-run cache that turns one column's names into ids."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import sqlalchemy as sa

from hery_pipelines.codecs.cells import fold, value_text
from hery_pipelines.codecs.traits import holds_names, placeholder_id
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.errors import first_line, is_transient
from hery_pipelines.database.lookup_queries import LookupQueries
from hery_pipelines.importing.validate.validation_pass import KnownId
from hery_pipelines.mapping.fields import Link
from hery_pipelines.storage.disk_dict import DiskDict, Scratch, chunks

T = TypeVar("T")

NAMES_A_QUERY = 5000
RECENT_NAMES = 5000

log = logging.getLogger("hery_pipelines")


class Match(NamedTuple):
    """What a name stands for. A `pending` record is one that the file's `row` is yet to write, under `name`."""

    state: Literal["found", "missing", "pending", "ambiguous", "failed"]
    name: Any
    id: Any = None
    row: int | None = None


class LookupCache:
    """What is known of one column's names. Inside `begin` and `commit`, what is learnt counts only if committed."""

    def __init__(self, link: Link, queries: LookupQueries, scratch: Scratch) -> None:
        self.link, self._queries, self._scratch = link, queries, scratch
        self._loose = holds_names(link.target) and not link.exact
        self._asked: DiskDict[str, int] = scratch.dictionary()
        """1 where the lookup failed."""
        self._records: DiskDict[str, list[Match]] = scratch.dictionary()
        self._names: DiskDict[str, Any] = scratch.dictionary()
        self._recent: dict[Any, Match] = {}
        """Answers that hold until something more is learnt."""
        self._mark: Any = None
        self._tentative: dict[str, list[Match]] | None = None
        self._tentative_mark: Any = None

    def load(self, connection: sa.Connection, names: Iterable[Any]) -> None:
        """Looks up those that are new: exactly, and then the rest loosely, in one reading of the table."""
        unmatched: DiskDict[str, list[str]] | None = None
        for chunk in chunks(names, NAMES_A_QUERY):
            fresh = {value_text(name): name for name in chunk if not isinstance(name, KnownId)}
            fresh = {text: fresh[text] for text in fresh.keys() - self._asked.pick(fresh).keys()}
            rows = self._try(connection, self._queries.named, fresh.values()) if fresh else []
            worked, rows = rows is not None, rows or []
            if fresh:
                self._recent = {}
            self._add(rows)
            waiting = fresh.keys() - {value_text(name) for _, name in rows} if worked and self._loose else set()
            self._asked.update((text, int(not worked)) for text in fresh.keys() - waiting)
            if waiting:
                unmatched = self._scratch.dictionary() if unmatched is None else unmatched
                spellings = unmatched.pick({fold(text) for text in waiting})
                for text in waiting:
                    spellings.setdefault(fold(text), []).append(text)
                unmatched.update(spellings.items())
        if unmatched is not None:
            worked = self._try(connection, self._scan, unmatched) is not None
            self._asked.update((text, int(not worked)) for texts in unmatched.values() for text in texts)

    def _scan(self, connection: sa.Connection, wanted: DiskDict[str, Any]) -> bool:
        self._mark = self._queries.mark(connection)
        for rows in self._queries.everything(connection):
            folded = [fold(name) for _, name in rows]
            hits = wanted.pick(folded)
            self._add(row for row, each in zip(rows, folded, strict=True) if each in hits)
        return True

    def _try(self, connection: sa.Connection, read: Callable[[sa.Connection, Any], T], argument: object) -> T | None:
        """None if the table cannot be read."""
        try:
            with dialect_of(connection).recoverable(connection):
                return read(connection, argument)
        except (sa.exc.StatementError, LookupError, ValueError) as error:
            if is_transient(error):
                raise
            log.warning("%s could not be read: %s.", self.link.target.table.name, first_line(error))
            return None

    def _add(self, rows: Iterable[Sequence[Any]]) -> None:
        self.add(
            Match("found", name, record_id) for record_id, name in rows if record_id is not None and name is not None
        )

    def add(self, records: Iterable[Match]) -> None:
        folded = [(fold(record.name), record) for record in records]
        known = self._known({key for key, _ in folded})
        if folded:
            self._recent = {}
        for key, record in folded:
            others = known.setdefault(key, [])
            # Keep at most two records per name: two already make it ambiguous.
            if record in others or sum(other.name == record.name for other in others) >= 2:
                continue
            if record.state == "found":  # The row that was to bring this name has landed.
                others = [other for other in others if (other.state, other.name) != ("pending", record.name)]
            known[key] = [*others, record]
        (self._records if self._tentative is None else self._tentative).update(known.items())

    def _known(self, keys: set[str]) -> dict[str, list[Match]]:
        tentative = self._tentative or {}
        return self._records.pick(keys) | {key: tentative[key] for key in keys & tentative.keys()}

    def match(self, names: Sequence[Any]) -> dict[Any, Match]:
        """For names that have been learnt."""
        if self._recent.keys() >= set(names):
            return {name: self._recent[name] for name in names}
        matches = {name: Match("found", name, name.id) for name in names if isinstance(name, KnownId)}
        folded = {name: fold(name) for name in names if name not in matches}
        known, failed = self._known(set(folded.values())), self._asked.pick(map(value_text, folded))
        for name, key in folded.items():
            records = known.get(key, [])
            fitting = [record for record in records if record.name == name] or (records if self._loose else [])
            if failed.get(value_text(name)):
                matches[name] = Match("failed", name)
            else:
                matches[name] = fitting[0] if len(fitting) == 1 else Match("ambiguous" if fitting else "missing", name)
        self._recent = (self._recent if len(self._recent) < RECENT_NAMES else {}) | matches
        return matches

    def names_of(self, connection: sa.Connection, ids: Iterable[Any]) -> dict[Any, Any] | None:
        """None if the table cannot be read. An id with no record, or another scope's, has no name."""
        texts = {value_text(each): each for each in ids if each is not None}
        known = self._names.pick(texts)
        if unknown := [each for text, each in texts.items() if text not in known]:
            if (rows := self._try(connection, self._queries.with_ids, unknown)) is None:
                return None
            learnt = dict.fromkeys(map(value_text, unknown)) | {value_text(each): name for each, name in rows}
            self._names.update(learnt.items())
            known |= learnt
        return {each: known[text] for text, each in texts.items()}

    def ids_named(self, connection: sa.Connection, names: Iterable[str]) -> dict[str, list[Any]]:
        """Of the records that have exactly these names. They are not learnt."""
        ids: dict[str, list[Any]] = {}
        for each, name in self._try(connection, self._queries.named, names) or ():
            ids.setdefault(name, []).append(each)
        return ids

    def reload(self, connection: sa.Connection, names: Sequence[Any], loosely: bool = False) -> None:
        """For names that were missing or pending."""
        self._add(self._queries.named(connection, names))
        if loosely and self._loose:
            for rows in self._queries.added_since(connection, self._mark):
                self._add(rows)
            self.note_all_known(connection)

    def note_all_known(self, connection: sa.Connection) -> None:
        self._tentative_mark = self._queries.mark(connection)

    def ids_of_new(self, connection: sa.Connection, names: Sequence[Any]) -> dict[str, Match]:
        """Records that were just created, by folded name. They are not learnt, since they may be rolled back."""
        return {fold(name): Match("found", name, each) for each, name in self._queries.named(connection, names)}

    def begin(self) -> None:
        if self._tentative:  # It was rolled back.
            self._recent = {}
        self._tentative, self._tentative_mark = {}, self._mark

    def commit(self) -> None:
        self._records.update((self._tentative or {}).items())
        self._tentative, self._mark = None, self._tentative_mark

    def placeholder(self, match: Match) -> Any:
        """The id that a schema sees: the real one, or for a record yet to be made, one that is its own."""
        if match.state == "found":
            return match.id
        return placeholder_id(self.link.referred, hashlib.blake2b(fold(match.name).encode(), digest_size=16).digest())
