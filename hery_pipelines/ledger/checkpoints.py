"""The ledger's record of each batch. It commits with the batch, so a row is done if one of the records lists it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, Self

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.database.connection import with_retry
from hery_pipelines.errors import DatabaseUnavailableError
from hery_pipelines.ledger.journal import Journal
from hery_pipelines.ledger.tables import BATCHES, decode_document, encode_document
from hery_pipelines.outcome import RowError
from hery_pipelines.remedies import option_of


class ErrorLine(NamedTuple):
    """A `RowError` in the compact form in which the ledger stores it."""

    row: int | None
    sheet_row: int | None
    column: str | None
    code: str
    message: str
    value: str | None
    option: str | None = None

    @classmethod
    def of_file(cls, code: str, cause: str, remedy: str = "") -> Self:
        return cls(None, None, None, code, f"{cause} {remedy}".rstrip(), None, option_of(remedy))

    @classmethod
    def of(cls, error: RowError) -> Self:
        return cls(**error.model_dump())


class ChangeLine(NamedTuple):
    """A `Change` in the compact form in which the ledger stores it."""

    row: int | None
    sheet_row: int | None
    action: str
    column: str | None
    old: str | None
    new: str | None
    key: str | None = None


@dataclass
class Counts:
    rows: Counter[str] = field(default_factory=Counter)
    """The row counts, under the names that `Outcome` gives them."""
    related: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Counts") -> None:
        self.rows.update(other.rows)
        self.related.update(other.related)


@dataclass
class BatchRecord:
    """The results of one batch's rows."""

    spans: list[tuple[int, int]] = field(default_factory=list)
    """The first and last of each run of consecutive rows."""
    counts: Counts = field(default_factory=Counts)
    errors: list[ErrorLine] = field(default_factory=list)
    changes: list[ChangeLine] = field(default_factory=list)


def add_batch(
    connection: sa.Connection,
    import_id: str,
    number: int,
    record: BatchRecord,
    journal: Journal | None = None,
    hook_pending: bool = False,
) -> None:
    values = {
        "import_id": import_id,
        "number": number,
        "counts": encode_document(vars(record.counts)),
        "record": encode_document({"spans": record.spans, "errors": record.errors, "changes": record.changes}),
        "journal": None if journal is None else encode_document(journal.to_json()),
        "hook_pending": hook_pending,
    }
    connection.execute(BATCHES.insert(), values)


def batch_numbers(engine: sa.Engine, import_id: str, **flags: bool) -> list[int]:
    return with_retry(engine, lambda connection: read_batch_numbers(connection, import_id, **flags))


def batch_document(connection: sa.Connection, import_id: str, number: int, part: str) -> Any:
    """Returns one of a batch's documents, or None if it is missing."""
    data = connection.scalar(sa.select(BATCHES.c[part]).filter_by(import_id=import_id, number=number))
    return None if data is None else decode_document(data)


def check_batches_kept(connection: sa.Connection, import_id: str, number: int) -> None:
    """Raises if the database has lost batches, up to this one, that it had reported as committed."""
    if number and batch_document(connection, import_id, number, "counts") is None:
        raise DatabaseUnavailableError(
            "The database has lost batches that it had committed, as it may in a failover, or in a crash without "
            "synchronous commits."
        )


def batch_documents(engine: sa.Engine, import_id: str, *names: str) -> Iterator[list[Any]]:
    """Yields the named documents of each batch in order. No connection is held between batches."""
    for number in batch_numbers(engine, import_id):
        query = sa.select(*(BATCHES.c[name] for name in names)).filter_by(import_id=import_id, number=number)
        row = with_retry(engine, lambda connection: connection.execute(query).one())  # noqa: B023
        yield [None if data is None else decode_document(data) for data in row]


def batch_records(engine: sa.Engine, import_id: str) -> Iterator[BatchRecord]:
    for counts, record in batch_documents(engine, import_id, "counts", "record"):
        errors, changes = starmap(ErrorLine, record["errors"]), starmap(ChangeLine, record["changes"])
        yield BatchRecord(record["spans"], _to_counts(counts), list(errors), list(changes))


def committed_counts(engine: sa.Engine, import_id: str) -> Counts:
    query = sa.select(BATCHES.c.counts).filter_by(import_id=import_id)
    total = Counts()
    for counts in with_retry(engine, lambda connection: connection.scalars(query).all()):
        total.add(_to_counts(decode_document(counts)))
    return total


def _to_counts(counts: dict[str, dict[str, int]]) -> Counts:
    return Counts(Counter(counts["rows"]), Counter(counts["related"]))


class Leftovers(BaseModel):
    """The rows of a batch that have not been undone, by their indexes in its journal."""

    created: list[int] = []
    updated: list[int] = []
    deleted: list[int] = []
    parents: dict[str, list[int]] = {}

    def __bool__(self) -> bool:
        return any([self.created, self.updated, self.deleted, *self.parents.values()])


class UndoRecord(BaseModel):
    """The combined result of all undos of one batch. The conflicts are those of the last undo."""

    restored: int = 0
    removed: int = 0
    parents_removed: int = 0
    conflict_count: int = 0
    conflicts: list[RowError] = []
    left: Leftovers = Leftovers()
    returned: dict[int, tuple[float, int | None]] = {}
    """When each deleted row was restored, and its new id if it got one, by its index in the journal."""
    attempt: str | None = None
    """The undo that wrote this, so that it does not repeat a commit whose answer was lost."""

    @property
    def rows_undone(self) -> int:
        return self.restored + self.removed + self.parents_removed

    @property
    def undid_rows(self) -> bool:
        return self.rows_undone > 0


def undo_record(connection: sa.Connection, import_id: str, number: int) -> UndoRecord | None:
    document = batch_document(connection, import_id, number, "undo")
    return None if document is None else UndoRecord.model_validate(document)


def undo_records(engine: sa.Engine, import_id: str) -> Iterator[UndoRecord]:
    """Yields the undo record of each batch that an undo has reached."""
    query = sa.select(BATCHES.c.number).filter_by(import_id=import_id).where(BATCHES.c.undo.is_not(None))
    for number in with_retry(engine, lambda connection: connection.scalars(query.order_by("number")).all()):
        if record := with_retry(engine, partial(undo_record, import_id=import_id, number=number)):
            yield record


def undo_has_begun(engine: sa.Engine, import_id: str) -> bool:
    """Whether any row of the import has been undone."""
    return bool(with_retry(engine, partial(with_undone_rows, import_ids=[import_id])))


def with_undone_rows(connection: sa.Connection, import_ids: Sequence[str]) -> set[str]:
    """Returns those of the imports of which any row has been undone."""
    reached = BATCHES.c.import_id.in_(import_ids), BATCHES.c.undo.is_not(None)
    found = set()
    for import_id, number in connection.execute(sa.select(BATCHES.c.import_id, BATCHES.c.number).where(*reached)).all():
        if import_id not in found and (record := undo_record(connection, import_id, number)) and record.undid_rows:
            found.add(import_id)
    return found


def read_batch_numbers(connection: sa.Connection, import_id: str, **flags: bool) -> list[int]:
    query = sa.select(BATCHES.c.number).filter_by(import_id=import_id, **flags).order_by(BATCHES.c.number)
    return list(connection.scalars(query))


def deleted_keys(connection: sa.Connection, import_id: str, number: int) -> list[str]:
    """Returns the keys of the rows that a batch deleted, in the order of its journal."""
    changes = batch_document(connection, import_id, number, "record")["changes"]
    return [ChangeLine(*each).old or "" for each in changes]


def mark_hook_called(connection: sa.Connection, import_id: str, number: int) -> None:
    connection.execute(BATCHES.update().filter_by(import_id=import_id, number=number).values(hook_pending=False))


def save_undo_record(connection: sa.Connection, import_id: str, number: int, record: UndoRecord) -> None:
    document = encode_document(record)
    connection.execute(BATCHES.update().filter_by(import_id=import_id, number=number).values(undo=document))


def read_journal(connection: sa.Connection, import_id: str, number: int) -> Journal:
    """Returns a batch's undo journal. The journal of an `Importable` is empty."""
    document = batch_document(connection, import_id, number, "journal")
    return Journal.from_json(document) if document else Journal()
