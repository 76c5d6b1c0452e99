"""The `hery_*` tables beside the application's own, and their version."""

import json
import zlib
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.dialects.mysql import DATETIME

from hery_pipelines.database.caller_transaction import callers_connection
from hery_pipelines.database.connection import transaction, with_retry
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.errors import first_line, is_out_of_connections
from hery_pipelines.database.names import qualified_name
from hery_pipelines.database.select import scan
from hery_pipelines.errors import DatabaseUnavailableError, OptionsError
from hery_pipelines.settings import load_settings

VERSION = 2
"""Version 2 adds columns to `hery_imports`. Its documents have further keys, which version 1 would misread."""
_Document = sa.LargeBinary(2**32 - 1)
_Timestamp = sa.DateTime().with_variant(DATETIME(fsp=6), "mysql", "mariadb")
metadata = sa.MetaData()
VERSIONS = sa.Table("hery_version", metadata, sa.Column("version", sa.Integer, primary_key=True, autoincrement=False))
IMPORTS = sa.Table(
    "hery_imports",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("resource", sa.String(100), nullable=False),
    sa.Column("status", sa.String(20), nullable=False, index=True),
    sa.Column("created_at", _Timestamp, nullable=False, index=True),
    sa.Column("finished_at", _Timestamp),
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
    sa.Column("queued_at", _Timestamp, nullable=False),
    sa.Column("requeues", sa.Integer, nullable=False, default=0),
    sa.Column("cancel_requested", sa.Boolean, nullable=False, default=False),
    sa.Column("amends", sa.String(32), index=True),
    sa.Column("headers_key", sa.String(64), index=True),
    sa.Column("choices", _Document),
    sa.Column("undo_status", sa.String(20), index=True),
    sa.Column("undo_run", _Document),
    sa.Column("holder", sa.String(32)),
    sa.Column("held_until", sa.Double),
    sa.Column("slot_kind", sa.String(20), index=True),
    sa.Column("slot_ticket", sa.BigInteger),
    sa.Column("notify_failures", sa.Integer),
    sa.Column("notify_after", _Timestamp),
    sa.Column("asset_due", sa.String(20), index=True),
    sa.Index("ix_hery_imports_history", "resource", "scope_key", "created_at"),
)
BATCHES = sa.Table(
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


def encode_document(document: object) -> bytes:
    if isinstance(document, BaseModel):
        return zlib.compress(document.model_dump_json().encode(), 1)
    return zlib.compress(json.dumps(document, separators=(",", ":")).encode(), 1)


def decode_document(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))


def ensure_ledger(engine: sa.Engine) -> None:
    """Creates the ledger if it is not there. Raises at once if the database is out of reach."""
    if load_settings().store and dialect_of(engine).clock is None:
        raise OptionsError("HERY_STORE_URL needs PostgreSQL, which tells the processes who is alive. Unset it.")
    try:
        version, has_default_grants = _stored_state(engine)
        if version is None or version < VERSION or has_default_grants:
            if callers_connection(engine) and dialect_of(engine).creating_tables_commits:
                raise DatabaseUnavailableError(
                    "The hery_* tables must be set up, which on this database would commit your transaction. "
                    "Run `hery check` first, or make one call with the Engine."
                )
            version = with_retry(engine, _set_up, writing=True)
    except sa.exc.DBAPIError as error:
        raise DatabaseUnavailableError(
            f"The hery_* tables, which record imports, cannot be read, created or upgraded: {first_line(error)}. "
            "Run `hery check` once as their owner, or as a database user who may create tables. As that user, grant "
            "select, insert, update and delete on hery_version, hery_imports and hery_batches to the one who imports."
        ) from error
    if version > VERSION:
        raise DatabaseUnavailableError(
            f"The hery_* tables are of version {version}, and this release knows {VERSION}. Upgrade hery-pipelines."
        )


def _stored_state(engine: sa.Engine) -> tuple[int | None, bool]:
    """Reads the ledger's state. It retries only if the server has answered, since otherwise the URL may be wrong."""
    try:
        with transaction(engine) as connection:
            return _state(connection)
    except (sa.exc.DBAPIError, DatabaseUnavailableError) as error:
        if isinstance(error, DatabaseUnavailableError) and not is_out_of_connections(error):
            raise
        return with_retry(engine, _state)


def _state(connection: sa.Connection) -> tuple[int | None, bool]:
    """Returns the ledger's version, and whether its default privileges have yet to be revoked."""
    version = _version(connection)
    is_supported = version is not None and version <= VERSION
    return version, is_supported and dialect_of(connection).has_default_grants(connection, VERSIONS)


def _version(connection: sa.Connection) -> int | None:
    if not sa.inspect(connection).has_table(VERSIONS.name, connection.schema_for_object(VERSIONS)):
        return None
    return max(connection.scalars(sa.select(VERSIONS.c.version)), default=None)


def _upgrade(connection: sa.Connection) -> None:
    """Adds the columns that version 1 lacks. It can be repeated, since some databases commit each ALTER TABLE."""
    schema, name = connection.schema_for_object(IMPORTS), qualified_name(connection, IMPORTS)
    present = {each["name"] for each in sa.inspect(connection).get_columns(IMPORTS.name, schema)}
    for column in (each for each in IMPORTS.columns if each.name not in present):
        connection.exec_driver_sql(f"alter table {name} add {sa.schema.CreateColumn(column).compile(connection)}")
    for index in IMPORTS.indexes:
        index.create(connection, checkfirst=True)
    requests = scan(connection, sa.select(IMPORTS.c.id, IMPORTS.c.request))
    links = ((each, decode_document(request)["options"]["amends"]) for rows in requests for each, request in rows)
    if amending := [{"own": each, "amends": amended} for each, amended in links if amended]:
        connection.execute(IMPORTS.update().where(IMPORTS.c.id == sa.bindparam("own")), amending)


def _set_up(connection: sa.Connection) -> int:
    dialect = dialect_of(connection)
    with dialect.creation_lock(connection, VERSIONS.name):
        if (version := _version(connection)) is None:
            metadata.create_all(connection)
            connection.execute(VERSIONS.insert().values(version=VERSION))
        elif version < VERSION:
            _upgrade(connection)
        connection.execute(VERSIONS.update().where(VERSIONS.c.version < VERSION).values(version=VERSION))
        for table in metadata.sorted_tables:
            if dialect.has_default_grants(connection, table):
                dialect.revoke_default_grants(connection, table, just_created=version is None)
    return max(version or 0, VERSION)
