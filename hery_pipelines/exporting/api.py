"""The public functions that export rows and write templates."""

import logging
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import sqlalchemy as sa

from hery_pipelines.database.caller_transaction import Bind, as_engine
from hery_pipelines.database.connection import snapshot
from hery_pipelines.database.dialects.postgresql.copy_out import CopyOut
from hery_pipelines.database.errors import first_line
from hery_pipelines.database.scope import scope_values
from hery_pipelines.errors import ExportError, OptionsError
from hery_pipelines.exporting.editable import is_editable, with_base
from hery_pipelines.exporting.period import period_of
from hery_pipelines.exporting.sources import export_table
from hery_pipelines.formats.base import Cell, Format, Sheet
from hery_pipelines.formats.csv import DEFAULT_DELIMITERS, quoting_last_total
from hery_pipelines.formats.registry import choose_format
from hery_pipelines.merge_base.digests import Digester
from hery_pipelines.options import ExportOptions
from hery_pipelines.resource import (
    QUERIES,
    Export,
    Exportable,
    ExportSource,
    Importable,
    Resource,
    fields_of,
    mapping_of,
    scope_of,
)
from hery_pipelines.sql_types import Expression
from hery_pipelines.storage.atomic import write_atomically
from hery_pipelines.storage.s3 import AnyPath

LARGE_SHEET_ROWS = 100_000

log = logging.getLogger("hery_pipelines")


class Exporter:
    """Runs one export. The arguments are checked at once; the query runs when the chunks are read."""

    def __init__(
        self,
        source: ExportSource | Export,
        engine: Bind,
        options: ExportOptions | None = None,
        where: Expression | None = None,
        file_name: str | None = None,
        moment: datetime | None = None,
    ) -> None:
        if not isinstance(options, ExportOptions | None):
            raise OptionsError("The options must be an ExportOptions.")
        self.name: str = "export" if isinstance(source, QUERIES) else source.name
        self.period: tuple[datetime, datetime] | None = None
        options = options or ExportOptions()
        if isinstance(source, Export):
            given = options.model_dump(exclude_unset=True, exclude_none=True)
            if file_name and Path(file_name).suffix:
                given.setdefault("format", None)  # The file's suffix decides the format.
            options = (source.options or ExportOptions()).model_copy(update=given)
            source = self._source_of(source, moment)
        self._options, self.format = options, choose_format(options.format, file_name)
        self._engine = as_engine(engine, source)
        self._table = export_table(source, self._engine, options, where)
        self._source = source
        self._is_editable = is_editable(source, self._table.fields, options.editable, self.format)
        self.scope = [(options.scope or {})[name] for name in scope_of(source)]
        self.rows = 0

    def _source_of(self, export: Export, moment: datetime | None) -> ExportSource:
        if isinstance(export.source, (*QUERIES, Resource, Exportable)):
            return export.source
        self.period = period_of(export, moment)
        return export.source(*self.period)

    @property
    def advice(self) -> str | None:
        if self.format.name == "xlsx" and self.rows > LARGE_SHEET_ROWS:
            return f"{self.rows:,} rows make a workbook that is slow to open. CSV suits an export of this size better."
        return None

    def count(self) -> int | None:
        """Counts the rows that a resource's export would have."""
        if self._table.query is None:
            return None
        with snapshot(self._engine) as connection:
            return connection.scalar(
                sa.select(sa.func.count()).select_from(self._table.query.order_by(None).subquery())
            )

    def chunks(self) -> Generator[bytes, None, None]:
        style = self._options.model_dump(include={"delimiter", "bom", "escape_formulas"})
        sheet = Sheet(self.name, self._table.headings, self._count_rows(), "export", **style)
        with closing(self._table.rows):
            try:
                with self._with_base(sheet) as complete:
                    yield from self._write(complete)
            except sa.exc.DBAPIError as error:
                raise ExportError(f"{self.name} could not be read from the database: {first_line(error)}.") from error
        if self.advice:
            log.warning(self.advice)

    def _with_base(self, sheet: Sheet) -> AbstractContextManager[Sheet]:
        if not (self._is_editable and isinstance(self._source, Resource)):
            return nullcontext(sheet)
        mapping, scope = mapping_of(self._source), scope_values(self._source, self._options.scope, self._engine)
        with snapshot(self._engine) as connection:
            digester = Digester.read(connection, mapping, scope)
        return with_base(sheet, mapping, self._table.fields, digester, self.format)

    def _write(self, sheet: Sheet) -> Iterator[bytes]:
        if (usual := DEFAULT_DELIMITERS.get(self.format.name)) is None:
            yield from self.format.write(sheet)
            return
        delimiter = sheet.delimiter or usual
        copy_out = None if self._is_editable else self._table.copy_out(delimiter)
        chunks = self.format.write(sheet)
        yield next(chunks)  # The header.
        with closing(self._copy(copy_out)) if copy_out else nullcontext(chunks) as rows:
            yield from quoting_last_total(rows, delimiter)

    def _copy(self, copy_out: CopyOut) -> Generator[bytes, None, None]:
        with snapshot(self._engine) as connection, closing(copy_out.chunks(connection)) as chunks:
            for chunk in chunks:
                self.rows += chunk.rows
                yield chunk.text

    def _count_rows(self) -> Iterator[Sequence[Cell]]:
        for self.rows, row in enumerate(self._table.rows, 1):  # noqa: B020
            yield row

    def save(self, path: AnyPath) -> int:
        return save(path, self.chunks())


def save(path: AnyPath, chunks: Generator[bytes, None, None]) -> int:
    """Writes the chunks to a file atomically, and returns its size."""
    try:
        with closing(chunks):
            return write_atomically(path.resolve() if isinstance(path, Path) else path, chunks)
    except OSError as error:
        remedy = " Check the folder and its free space." if isinstance(path, Path) else ""
        raise ExportError(f'"{path}" could not be written: {error.strerror or error}.{remedy}') from error


def export_file(
    resource: ExportSource | Export,
    target: str | os.PathLike[str] | BinaryIO,
    engine: Bind,
    options: ExportOptions | None = None,
    *,
    where: Expression | None = None,
) -> int:
    """Writes to a path, where the file appears whole or not at all, or to a binary stream. Returns the row count."""
    if isinstance(target, str | os.PathLike):
        exporter = Exporter(resource, engine, options, where, Path(target).name)
        exporter.save(Path(target))
    else:
        name = getattr(target, "name", None)
        exporter = Exporter(resource, engine, options, where, name if isinstance(name, str) else None)
        with closing(exporter.chunks()) as chunks:
            for chunk in chunks:
                target.write(chunk)
    return exporter.rows


def stream_export(
    resource: ExportSource | Export,
    engine: Bind,
    options: ExportOptions | None = None,
    *,
    where: Expression | None = None,
) -> Generator[bytes, None, None]:
    """Yields the file's bytes as the rows arrive. It holds a connection until it is exhausted or closed."""
    return Exporter(resource, engine, options, where).chunks()


def template(declaration: Resource | Importable, file_format: Format) -> Generator[bytes, None, None]:
    """Yields the bytes of a file with headings and no rows, which can be filled in and imported."""
    key = mapping_of(declaration).key if isinstance(declaration, Resource) else None
    headings = []
    for field in fields_of(declaration).values():
        required = key is None or (not field.has_default and (not field.nullable or key == (field,)))
        headings.append(field.codec.heading(field.heading, required, field.description))
    yield from file_format.write(Sheet(declaration.name, headings, [], "template"))
