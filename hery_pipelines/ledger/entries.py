"""The record of every import, from its request to its outcome."""

import dataclasses
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.codecs.base import FileLocale
from hery_pipelines.database.connection import with_retry
from hery_pipelines.errors import UnknownImportError
from hery_pipelines.ledger.tables import IMPORTS, decode_document, encode_document
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import Outcome, Stage, Status, Unmatched


class Target(BaseModel):
    """The table that an import writes to, by which imports through different resources find one another."""

    table: str
    key: list[str]
    generated_id: str | None
    """The auto-increment column, unless it is part of the key."""


class Request(BaseModel):
    """What the caller asked for. The options are complete, so later changes to the resource do not affect them."""

    options: ImportOptions
    file_name: str | None = None
    requested_by: str | None = None
    too_large: bool = False
    for_queue: bool = False
    """Whether Dagster's sensor launches the import."""
    dropped_in: str | None = None
    """The folder, within the drop folder, that the file came from."""
    earlier_sheets: list[str] | None = None
    """For a sheet of a workbook, the imports of the sheets before it."""
    warnings: list[str] = []
    target: Target | None = None


class Findings(BaseModel):
    """What reading the file showed."""

    notation: FileLocale = FileLocale()
    warnings: list[str] = []
    unmatched: list[Unmatched] = []
    is_merged: bool | None = None
    """Whether the file is merged with what has changed since its export. None if it has no base."""

    def with_warnings(self, *warnings: str) -> Self:
        return self.model_copy(update={"warnings": list(dict.fromkeys([*self.warnings, *warnings]))})


class UndoRun(BaseModel):
    """The latest undo of an import."""

    key: str
    """The Dagster run key."""
    requested_by: str | None = None
    done: int = 0
    total: int | None = None
    """In batches."""
    error: str | None = None


UndoStatus = Literal["queued", "waiting", "running"]


@dataclass(frozen=True)
class LedgerEntry:
    id: str
    resource: str
    status: Status
    created_at: datetime
    finished_at: datetime | None
    request: Request
    findings: Findings
    outcome: Outcome | None
    stage: Stage | None
    done: int
    total: int | None
    run_id: str | None
    unannounced: bool
    """Whether `import.done` has yet to be delivered."""
    answer_due: bool
    """Whether the result has yet to be written to the drop folder."""
    pruned: bool
    scope_key: str | None
    """A hash that is the same for all imports of one scope, however its values were written."""
    preview: bool
    """Whether it is a dry run of the admin's dialog, which sends no notification and is deleted with its upload."""
    queued_at: datetime
    requeues: int
    cancel_requested: bool
    undo_status: UndoStatus | None
    """Set while an undo is queued for Dagster, waits for a slot, or runs."""
    undo_run: UndoRun | None
    notify_failures: int | None
    notify_after: datetime | None
    asset_due: Literal["import", "undo"] | None
    """What has happened to the table that Dagster's asset does not show yet."""

    @property
    def run_key(self) -> str:
        """The Dagster run key, which changes with each requeue because Dagster launches a key only once."""
        return f"{self.id}-{self.requeues}" if self.requeues else self.id

    def writes_to(self, table: str, resource: str) -> bool:
        """Whether it is a real import through this resource, or through another into this table."""
        same_table = self.request.target is not None and self.request.target.table == table
        return not self.request.options.dry_run and (self.resource == resource or same_table)

    @property
    def was_attempted(self) -> bool:
        """Whether the import has been started before, so that running it would resume it."""
        return self.stage is not None or self.total is not None

    @property
    def created_timestamp(self) -> float:
        return self.created_at.replace(tzinfo=UTC).timestamp()

    @property
    def awaits_launch(self) -> bool:
        return self.status == "queued" and self.stage is None


_ENTRIES = sa.select(*(IMPORTS.c[each.name] for each in dataclasses.fields(LedgerEntry)))


def utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def add_entry(
    engine: sa.Engine,
    import_id: str,
    resource: str,
    request: Request,
    run_id: str | None = None,
    scope_key: str | None = None,
    preview: bool = False,
) -> None:
    """Records an import as queued. Does nothing if the ledger has it already."""

    def insert(connection: sa.Connection) -> None:
        if connection.scalar(sa.select(IMPORTS.c.id).filter_by(id=import_id)) is None:
            values = {"resource": resource, "status": "queued", "request": encode_document(request), "run_id": run_id}
            values["amends"] = request.options.amends
            times = dict.fromkeys(("created_at", "queued_at"), utc_now())
            statement = IMPORTS.insert().values(id=import_id, scope_key=scope_key, preview=preview, **times, **values)
            connection.execute(statement)

    with_retry(engine, insert, writing=True)


def find_entries(
    engine: sa.Engine,
    *conditions: sa.ColumnElement[bool],
    limit: int | None = None,
    newest_first: bool = False,
    skip: int | None = None,
) -> list[LedgerEntry]:
    order = IMPORTS.c.created_at.desc() if newest_first else IMPORTS.c.created_at
    query = _ENTRIES.where(*conditions).order_by(order).limit(limit).offset(skip)
    return [_to_entry(dict(row)) for row in with_retry(engine, lambda each: each.execute(query).mappings().all())]


def read_entries(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], lock: bool = False
) -> list[LedgerEntry]:
    query = _ENTRIES.where(*conditions).order_by(IMPORTS.c.id)
    return [_to_entry(dict(row)) for row in connection.execute(query.with_for_update() if lock else query).mappings()]


def _to_entry(row: dict[str, Any]) -> LedgerEntry:
    row["request"] = Request.model_validate(decode_document(row["request"]))
    row["findings"] = Findings.model_validate(decode_document(row["findings"]) if row["findings"] else {})
    row["outcome"] = Outcome.model_validate(decode_document(row["outcome"])) if row["outcome"] else None
    row["undo_run"] = UndoRun.model_validate(decode_document(row["undo_run"])) if row["undo_run"] else None
    return LedgerEntry(**row)


def find_entry(engine: sa.Engine, import_id: str) -> LedgerEntry | None:
    return next(iter(find_entries(engine, IMPORTS.c.id == import_id)), None) if import_id.isalnum() else None


def get_entry(engine: sa.Engine, import_id: str, resource: str | None = None) -> LedgerEntry:
    found = find_entry(engine, import_id)
    if found is None:
        raise UnknownImportError(f'There is no import "{import_id}" in this database. `hery runs` lists them.')
    if resource not in (None, found.resource):
        raise UnknownImportError(f'The import "{import_id}" was of {found.resource}, not of {resource}.')
    return found


def recent_entries(
    engine: sa.Engine, resource: str | None, limit: int, scope_key: str | None = None, skip: int | None = None
) -> list[LedgerEntry]:
    conditions = [IMPORTS.c.resource == resource] if resource else []
    conditions += [IMPORTS.c.scope_key == scope_key] if scope_key else []
    return find_entries(engine, IMPORTS.c.preview == sa.false(), *conditions, limit=limit, newest_first=True, skip=skip)


def amendments_of(engine: sa.Engine, import_id: str) -> list[LedgerEntry]:
    return find_entries(engine, IMPORTS.c.amends == import_id, IMPORTS.c.preview == sa.false())


def entries_being_undone(engine: sa.Engine) -> list[LedgerEntry]:
    return find_entries(engine, IMPORTS.c.undo_status.is_not(None))


def entries_with_status(engine: sa.Engine, statuses: Sequence[str]) -> list[LedgerEntry]:
    return find_entries(engine, IMPORTS.c.status.in_(statuses))


def later_entries(
    connection: sa.Connection, entry: LedgerEntry, without: Container[str] = (), refused_too: bool = False
) -> Iterator[LedgerEntry]:
    """Yields the imports requested after this one, oldest first. They are read one by one, since each is large."""
    query = sa.select(IMPORTS.c.id).where(IMPORTS.c.created_at > entry.created_at, IMPORTS.c.preview == sa.false())
    query = query if refused_too else query.where(IMPORTS.c.status != "refused")
    for import_id in connection.scalars(query.order_by(IMPORTS.c.created_at)).all():
        if import_id not in without:
            yield from read_entries(connection, IMPORTS.c.id == import_id)


def entries_to_notify(engine: sa.Engine) -> list[LedgerEntry]:
    is_due = sa.or_(IMPORTS.c.notify_after.is_(None), IMPORTS.c.notify_after <= utc_now())
    return find_entries(engine, ((IMPORTS.c.unannounced == sa.true()) & is_due) | (IMPORTS.c.answer_due == sa.true()))


def entries_to_materialize(engine: sa.Engine, resources: Sequence[str], limit: int) -> list[LedgerEntry]:
    return find_entries(engine, IMPORTS.c.asset_due.is_not(None), IMPORTS.c.resource.in_(resources), limit=limit)


def entry_of_run(engine: sa.Engine, run_id: str) -> LedgerEntry | None:
    return next(iter(find_entries(engine, IMPORTS.c.run_id == run_id)), None)


def ids_ended_before(engine: sa.Engine, moment: datetime, statuses: list[str]) -> list[str]:
    """Returns the ids of the imports with these statuses that ended before `moment` and are not yet pruned."""
    query = sa.select(IMPORTS.c.id).where(IMPORTS.c.finished_at < moment, IMPORTS.c.status.in_(statuses))
    return list(with_retry(engine, lambda each: each.scalars(query.filter_by(pruned=False)).all()))


def preview_entries(engine: sa.Engine) -> list[LedgerEntry]:
    return find_entries(engine, IMPORTS.c.preview == sa.true())


def delete_preview(engine: sa.Engine, import_id: str) -> None:
    """Deletes a preview's entry. A preview has no batches, so the ledger holds nothing else of it."""
    statement = IMPORTS.delete().filter_by(id=import_id, preview=True)
    with_retry(engine, lambda connection: connection.execute(statement), writing=True)


def queue_position(engine: sa.Engine, entry: LedgerEntry) -> int:
    """Returns an import's position in the queue, where 1 is the import that starts next."""
    ahead = IMPORTS.c.status == "queued", IMPORTS.c.preview == sa.false(), IMPORTS.c.queued_at < entry.queued_at
    return _count(engine, *ahead) + 1


def count_running(engine: sa.Engine, slot_kind: str) -> int:
    is_at_work = (IMPORTS.c.status == "running") | (IMPORTS.c.undo_status == "running")
    return _count(engine, is_at_work, IMPORTS.c.slot_kind == slot_kind)


def _count(engine: sa.Engine, *conditions: sa.ColumnElement[bool]) -> int:
    query = sa.select(sa.func.count()).select_from(IMPORTS).where(*conditions)
    return with_retry(engine, lambda connection: connection.execute(query).scalar_one())
