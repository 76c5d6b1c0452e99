"""Decides for a whole file whether it is merged, and which rows a sync of it may delete."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.existing_rows import ExistingColumns, live_children
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.parse.stage import ParsedFile
from hery_pipelines.importing.resolve.baseline import RowSet, write_rows
from hery_pipelines.importing.resolve.children.planner import ChildPlanner
from hery_pipelines.importing.resolve.large_rows import in_readable_pieces
from hery_pipelines.importing.resolve.merge.merger import Merger
from hery_pipelines.importing.resolve.merge.missing_rows import MissingRows
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.ledger.entries import Findings
from hery_pipelines.ledger.lease import publish_as_holder
from hery_pipelines.merge_base.digests import KEY_BYTES, with_children
from hery_pipelines.remedies import Remedy
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.spool import Spool

NO_BASE_FOR_SYNC = ErrorLine.of_file(
    "conflict",
    "This export has none of the stored rows, so it cannot tell which of them were made since, and which are to go.",
    Remedy.DROP_BASE,
)
_CANNOT_TELL = ErrorLine.of_file(
    "conflict",
    "Rows were deleted from this file, and the application has made, changed or deleted rows since the export. "
    "A CSV file cannot tell which are which.",
    Remedy.DROP_BASE,
)


def with_mergers(context: StageContext, parsed: ParsedFile, planner: Planner) -> tuple[Planner, Findings]:
    """Returns the planner that merges the file, if it is to be merged, and the findings that say so."""
    base, findings = parsed.base, parsed.findings
    if base is None:
        return planner, findings
    if base.layout is None:
        cause = "was exported from another database, table or scope" if base.is_foreign else "has no exported row"
        return planner, _as_plain(findings, f"This file {cause}")

    def merger_of(own: Planner, tags: Sequence[int]) -> Merger:
        keeps, is_delimited = context.options.on_conflict == "keep", bool(parsed.upload.delimiter)
        return Merger(own.validator.converter, own.lookups, base, tags, keeps, is_delimited)

    merger, is_merged = merger_of(planner, base.layout.own), context.entry.findings.is_merged
    if is_merged is None:  # A resumed import must not take its own rows for the export's.
        is_merged = (
            base.is_empty or parsed.header.errors_position is not None or _is_any_stored(context, planner, merger)
        )
    if not is_merged:
        return planner, _as_plain(findings, "None of the rows that this file was exported with is stored")
    if isinstance(children := planner.children, ChildPlanner):
        if base.layout.children is not None:
            rows = replace(children.rows, merger=merger_of(children.rows, base.layout.children))
            planner = replace(planner, children=replace(children, rows=rows))
        elif children.deletions:  # The export had none of them, so none was deleted from it.
            children.deletions.incomplete.is_any = True
    return replace(planner, merger=merger), findings.model_copy(update={"is_merged": True})


def _as_plain(findings: Findings, cause: str) -> Findings:
    warned = findings.with_warnings(f"{cause}, so it is imported as it is, and not merged.")
    return warned.model_copy(update={"is_merged": False})


def _is_any_stored(context: StageContext, planner: Planner, merger: Merger) -> bool:
    def has_any(rows: list[tuple[Key, Key]], connection: sa.Connection) -> bool:
        return bool(merger.base.find(merger.key_digests(connection, _read(planner, connection, rows))))

    def list_rows(connection: sa.Connection) -> Spool[list[tuple[Key, Key]]]:
        spool = context.workspace.spool("stored-keys")
        for rows in planner.stored.all_keys(connection):
            spool.append(rows)
        return spool

    def first_rows(connection: sa.Connection) -> list[tuple[Key, Key]]:
        with closing(planner.stored.all_keys(connection)) as pieces:
            return next(pieces, [])

    def is_among(pieces: Iterable[list[tuple[Key, Key]]]) -> bool:
        return any(context.read(partial(has_any, rows)) for rows in in_readable_pieces(context, planner, pieces))

    # Most often the first rows show it, and the others need not be listed.
    return is_among([with_retry(context.engine, first_rows)]) or is_among(with_retry(context.engine, list_rows))


def _read(planner: Planner, connection: sa.Connection, rows: Iterable[tuple[Key, Key]]) -> ExistingColumns:
    return planner.stored.by_identity(connection, [identity for identity, _ in rows])


class ExportedRows:
    """The rows that were deleted from a synced export. Each may be deleted for as long as it is as it was exported."""

    def __init__(self, context: StageContext, planner: Planner, merger: Merger) -> None:
        self._context, self._planner, self._merger = context, planner, merger
        self._path, self._children = context.folder.exported_deletions, planner.tables.mapping.children

    def find(self, missing: Iterable[list[tuple[Key, Key]]]) -> ErrorLine | None:
        """Notes which of the missing rows those are, or returns why the file cannot tell."""
        if self._path.exists():  # Once an attempt has deleted some, the sums no longer agree.
            return None
        judge, judged = MissingRows(self._merger.base.lost), self._context.workspace.spool("judged")
        for rows in missing:
            stored, entries = self._context.read(partial(self._entries, rows))
            verdicts = judge.add(entries, self._merger.base.find(entry[:KEY_BYTES] for entry in entries))
            judged.append(
                list(zip(stored.identities, entries, verdicts, self._with_unknown_children(stored), strict=True))
            )
        if (are_exported := judge.are_unknown_exported()) is None:
            return _CANNOT_TELL

        def deleted() -> Iterator[list[Any]]:
            return ([row for row in rows if (are_exported if row[2] is None else row[2])] for rows in judged)

        if self._children and any(row[3] for rows in deleted() for row in rows):
            cause = f"This export has no {self._children.name}, so it cannot tell whether they have changed since."
            return ErrorLine.of_file("conflict", cause, Remedy.DROP_BASE)
        write_rows(self._path, ([(identity, (entry,)) for identity, entry, *_ in rows] for rows in deleted()))
        publish_as_holder(self._context.engine, self._context.id, self._path)
        return None

    @cached_property
    def _found(self) -> RowSet:
        return RowSet(self._path, self._context.workspace.scratch)

    def has(self, rows: Sequence[tuple[Key, Key]], connection: sa.Connection) -> set[Key]:
        """Returns the identities of those of these rows that may be deleted now."""
        stored, entries = self._entries(rows, connection)
        found = self._found.has(zip(stored.identities, zip(entries), strict=True))
        verdicts = zip(stored.identities, found, self._with_unknown_children(stored), strict=True)
        return {each for each, is_found, has_unknown in verdicts if is_found and not has_unknown}

    def _with_unknown_children(self, stored: ExistingColumns) -> list[bool]:
        if self._children is None or (self._planner.children and self._planner.children.rows.merger):
            return [False] * len(stored.keys)
        return [bool(live_children(each)) for each in stored.values[self._children.name]]

    def _entries(
        self, rows: Sequence[tuple[Key, Key]], connection: sa.Connection
    ) -> tuple[ExistingColumns, list[bytes]]:
        planner, children = self._planner, self._children
        entries = self._merger.entries(connection, stored := _read(planner, connection, rows))
        if children and planner.children and (merger := planner.children.rows.merger):
            lists = list(map(live_children, stored.values[children.name]))
            each = iter(merger.entries(connection, ExistingColumns.of([*chain(*lists)], children.mapping.fields)))
            entries = [with_children(entry, islice(each, len(own))) for entry, own in zip(entries, lists, strict=True)]
        return stored, entries
