"""The record of every import, in `hery_*` tables beside the application's own."""

import json
import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.dialects.mysql import DATETIME

from hery_pipelines.cells.evidence import Notation
from hery_pipelines.database import mysql
from hery_pipelines.database.connection import first_line, is_crowded, persistently, transaction
from hery_pipelines.errors import DatabaseUnavailableError, UnknownImportError
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import Outcome, Stage, Status

VERSION = 1
LOCK_CLASS = 0x68657279
"""The first half of every advisory lock's key on PostgreSQL: "hery" in ASCII."""

_Document = sa.LargeBinary(2**32 - 1)
_Moment = sa.DateTime().with_variant(DATETIME(fsp=6), *mysql.NAMES)

metadata = sa.MetaData()
versions = sa.Table("hery_version", metadata, sa.Column("version", sa.Integer, primary_key=True, autoincrement=False))
imports = sa.Table(
    "hery_imports",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("resource", sa.String(100), nullable=False),
    sa.Column("status", sa.String(20), nullable=False, index=True),
    sa.Column("created_at", _Moment, nullable=False, index=True),
    sa.Column("finished_at", _Moment),
    sa.Column("request", _Document, nullable=False),
    sa.Column("findings", _Document),
    sa.Column("outcome", _Document),
    sa.Column("stage", sa.String(20)),
    sa.Column("done", sa.BigInteger, nullable=False, default=0),
    sa.Column("total", sa.BigInteger),
    sa.Column("run_id", sa.String(64), index=True),
    sa.Column("unannounced", sa.Boolean, nullable=False, default=False, index=True),
    sa.Column("answer_due", sa.Boolean, nullable=False, default=False, index=True),
    sa.Column("pruned", sa.Boolean, nullable=False, default=False),
    sa.Column("scope_key", sa.String(64)),
    sa.Column("preview", sa.Boolean, nullable=False, default=False, index=True),
    sa.Column("queued_at", _Moment, nullable=False),
    sa.Column("requeues", sa.Integer, nullable=False, default=0),
    sa.Column("cancel_requested", sa.Boolean, nullable=False, default=False),
    sa.Index("ix_hery_imports_history", "resource", "scope_key", "created_at"),
)
batches = sa.Table(
    "hery_batches",
    metadata,
    sa.Column("import_id", sa.String(32), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("counts", _Document, nullable=False),
    sa.Column("record", _Document, nullable=False),
    sa.Column("journal", _Document),
    sa.Column("undo", _Document),
    sa.Column("hook_pending", sa.Boolean, nullable=False, default=False),
)


class Request(BaseModel):
    """What was asked for. The options are complete: a later change to the resource's own does not reach them."""

    options: ImportOptions
    file_name: str | None = None
    requested_by: str | None = None
    too_large: bool = False
    for_queue: bool = False
    """Dagster's sensor is to launch it."""
    dropped_in: str | None = None
    """The folder, within the drop folder, that the file came from."""
    earlier_sheets: list[str] | None = None
    """For a sheet of a workbook, the imports of the sheets before it."""
    warnings: list[str] = []


class Findings(BaseModel):
    """What reading the file showed."""

    notation: Notation = Notation()
    warnings: list[str] = []


@dataclass(frozen=True)
class Entry:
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
    """`import.done` has yet to be delivered."""
    answer_due: bool
    """The result has yet to be put beside where the file was dropped."""
    pruned: bool
    scope_key: str | None
    """The same for all imports of one scope, however its values were spelled."""
    preview: bool
    """A dry run of the admin's dialog. It is not announced, and is forgotten with its upload."""
    queued_at: datetime
    requeues: int
    cancel_requested: bool

    @property
    def run_key(self) -> str:
        """Of its present turn in the queue. Dagster launches a key only once."""
        return f"{self.id}-{self.requeues}" if self.requeues else self.id

    @property
    def awaits_launch(self) -> bool:
        return self.status == "queued" and self.stage is None


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def encode(document: object) -> bytes:
    text = (
        document.model_dump_json() if isinstance(document, BaseModel) else json.dumps(document, separators=(",", ":"))
    )
    return zlib.compress(text.encode(), 1)


def decode(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))


def ensure(engine: sa.Engine) -> None:
    """Creates the ledger if it is not there. Raises at once if the database is out of reach."""
    try:
        if (version := _stored_version(engine)) is None:
            version = persistently(engine, _create, writing=True)
    except sa.exc.DBAPIError as error:
        raise DatabaseUnavailableError(
            f"The hery_* tables, which record imports, cannot be read or created: {first_line(error)}. "
            "Run `hery check` once as a database user who may create tables."
        ) from error
    if version > VERSION:
        raise DatabaseUnavailableError(
            f"The hery_* tables are of version {version}, and this release knows {VERSION}. Upgrade hery-pipelines."
        )


def _stored_version(engine: sa.Engine) -> int | None:
    """Only a database that has answered is waited for: otherwise its URL may be wrong."""
    try:
        with transaction(engine) as connection:
            return _version(connection)
    except (sa.exc.DBAPIError, DatabaseUnavailableError) as error:
        if isinstance(error, DatabaseUnavailableError) and not is_crowded(error):
            raise
        return persistently(engine, _version)


def _version(connection: sa.Connection) -> int | None:
    if not sa.inspect(connection).has_table(versions.name, connection.schema_for_object(versions)):
        return None
    return max(connection.scalars(sa.select(versions.c.version)), default=None)


def _create(connection: sa.Connection) -> int:
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(LOCK_CLASS, -1)))
    with mysql.alone(connection, versions.name) if connection.dialect.name in mysql.NAMES else nullcontext():
        if (version := _version(connection)) is not None:
            return version
        metadata.create_all(connection)
        connection.execute(versions.insert().values(version=VERSION))
    return VERSION


def add(
    engine: sa.Engine,
    import_id: str,
    resource: str,
    request: Request,
    run_id: str | None = None,
    scope_key: str | None = None,
    preview: bool = False,
) -> None:
    """Does nothing if the import is there already."""

    def insert(connection: sa.Connection) -> None:
        if connection.scalar(sa.select(imports.c.id).filter_by(id=import_id)) is None:
            values = {"resource": resource, "status": "queued", "request": encode(request), "run_id": run_id}
            times = dict.fromkeys(("created_at", "queued_at"), now())
            connection.execute(
                imports.insert().values(id=import_id, scope_key=scope_key, preview=preview, **times, **values)
            )

    persistently(engine, insert, writing=True)


def change(connection: sa.Connection, import_id: str, **values: object) -> None:
    encoded = {name: encode(value) if isinstance(value, BaseModel) else value for name, value in values.items()}
    connection.execute(imports.update().filter_by(id=import_id).values(encoded))


def update(engine: sa.Engine, import_id: str, **values: object) -> None:
    persistently(engine, lambda connection: change(connection, import_id, **values), writing=True)


def entries(
    engine: sa.Engine,
    *conditions: sa.ColumnElement[bool],
    limit: int | None = None,
    newest_first: bool = False,
    skip: int | None = None,
) -> list[Entry]:
    order = imports.c.created_at.desc() if newest_first else imports.c.created_at
    query = sa.select(imports).where(*conditions).order_by(order).limit(limit).offset(skip)
    return [_entry(dict(row)) for row in persistently(engine, lambda each: each.execute(query).mappings().all())]


def _entry(row: dict[str, Any]) -> Entry:
    row["request"] = Request.model_validate(decode(row["request"]))
    row["findings"] = Findings.model_validate(decode(row["findings"]) if row["findings"] else {})
    row["outcome"] = Outcome.model_validate(decode(row["outcome"])) if row["outcome"] else None
    return Entry(**row)


def find(engine: sa.Engine, import_id: str) -> Entry | None:
    return next(iter(entries(engine, imports.c.id == import_id)), None) if import_id.isalnum() else None


def entry(engine: sa.Engine, import_id: str, resource: str | None = None) -> Entry:
    found = find(engine, import_id)
    if found is None:
        raise UnknownImportError(f'There is no import "{import_id}" in this database. `hery runs` lists them.')
    if resource not in (None, found.resource):
        raise UnknownImportError(f'The import "{import_id}" was of {found.resource}, not of {resource}.')
    return found


def recent(
    engine: sa.Engine, resource: str | None, limit: int, scope_key: str | None = None, skip: int | None = None
) -> list[Entry]:
    conditions = [imports.c.resource == resource] if resource else []
    conditions += [imports.c.scope_key == scope_key] if scope_key else []
    return entries(engine, imports.c.preview == sa.false(), *conditions, limit=limit, newest_first=True, skip=skip)


def with_status(engine: sa.Engine, statuses: Sequence[str]) -> list[Entry]:
    return entries(engine, imports.c.status.in_(statuses))


def untold(engine: sa.Engine) -> list[Entry]:
    return entries(engine, sa.or_(imports.c.unannounced == sa.true(), imports.c.answer_due == sa.true()))


def of_run(engine: sa.Engine, run_id: str) -> Entry | None:
    return next(iter(entries(engine, imports.c.run_id == run_id)), None)


def ended_before(engine: sa.Engine, moment: datetime, statuses: list[str]) -> list[str]:
    """The ids of those not yet pruned."""
    query = sa.select(imports.c.id).where(imports.c.finished_at < moment, imports.c.status.in_(statuses))
    return list(persistently(engine, lambda each: each.scalars(query.filter_by(pruned=False)).all()))


def prune(engine: sa.Engine, import_id: str, outcome: Outcome | None) -> None:
    def forget(connection: sa.Connection) -> None:
        connection.execute(batches.delete().filter_by(import_id=import_id))
        change(connection, import_id, pruned=True, unannounced=False, outcome=outcome)

    persistently(engine, forget, writing=True)
