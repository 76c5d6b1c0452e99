"""Decides for a whole file whether it is merged, and which rows a sync of it may delete."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import sqlalchemy as sa

from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.existing_rows import ExistingColumns, live_children
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.parse.stage import ParsedFile
from hery_pipelines.importing.resolve.baseline import RowSet, write_rows
from hery_pipelines.importing.resolve.children.planner import ChildPlanner
from hery_pipelines.importing.resolve.merge.merger import Merger
from hery_pipelines.importing.resolve.merge.missing_rows import MissingRows
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.ledger.entries import Findings
from hery_pipelines.merge_base.digests import KEY_BYTES, with_children
from hery_pipelines.remedies import Remedy
from hery_pipelines.sql_types import Key

CANNOT_TELL = ErrorLine.of_file(
    "conflict",
    "Rows were deleted from this file, and the application has made, changed or deleted rows since the export. "
    "A CSV file cannot tell which are which.",
    Remedy.DROP_BASE,
)


def with_mergers(context: StageContext, parsed: ParsedFile, planner: Planner) -> tuple[Planner, Findings]:
    """Returns the planner that merges the file, if it is to be merged, and the findings that say so."""
    base, findings = parsed.base, parsed.findings
    if base is None or not (base.layout or base.is_foreign):
        return planner, findings
    if base.layout is None:
        return planner, _as_plain(findings, "This file was exported from another database, table or scope")

    def merging(own: Planner, tags: Sequence[int]) -> Planner:
        keeps, is_delimited = context.options.on_conflict == "keep", bool(parsed.upload.delimiter)
        return replace(own, merger=Merger(own.validator.converter, own.lookups, base, tags, keeps, is_delimited))

    merged, is_merged = merging(planner, base.layout.own), context.entry.findings.is_merged
    if is_merged is None:  # A resumed import must not take its own rows for the export's.
        is_merged = parsed.header.errors_position is not None or with_retry(
            context.engine, partial(_is_any_stored, merged)
        )
    if not is_merged:
        return planner, _as_plain(findings, "None of the rows that this file was exported with is stored")
    if isinstance(children := planner.children, ChildPlanner) and base.layout.children is not None:
        merged = replace(merged, children=replace(children, rows=merging(children.rows, base.layout.children)))
    return merged, findings.model_copy(update={"is_merged": True})


def _as_plain(findings: Findings, cause: str) -> Findings:
    return findings.with_warnings(f"{cause}, so it is imported as it is, and not merged.").model_copy(
        update={"is_merged": False}
    )


def _is_any_stored(planner: Planner, connection: sa.Connection) -> bool:
    merger = planner.merger
    assert merger is not None
    with closing(planner.stored.all_keys(connection)) as pieces:
        keys = ([key for _, key in rows] for rows in pieces)
        return any(merger.base.find(merger.key_digests(connection, each)) for each in keys)


def unchanged_since_export(
    context: StageContext, planner: Planner, merger: Merger, missing: Iterable[list[tuple[Key, Key]]]
) -> RowSet | None:
    """Returns those of the missing rows that are as they were exported, or None if the file cannot tell."""
    if not (path := context.folder.exported_deletions).exists():  # Once some are deleted, the sums no longer agree.
        judge, verdicts = MissingRows(merger.base.lost), context.workspace.spool("verdicts")
        for rows in missing:
            stored, entries = context.read(partial(_entries, planner, merger, [identity for identity, _ in rows]))
            found = judge.add(entries, merger.base.find(entry[:KEY_BYTES] for entry in entries))
            verdicts.append(list(zip(stored.identities, stored.keys, found, strict=True)))
        if (are_exported := judge.are_unknown_exported()) is None:
            return None
        write_rows(
            path, ([row[:2] for row in rows if (are_exported if row[2] is None else row[2])] for rows in verdicts)
        )
    return RowSet(path, context.workspace.scratch)


def _entries(
    planner: Planner, merger: Merger, identities: list[Key], connection: sa.Connection
) -> tuple[ExistingColumns, list[bytes]]:
    stored = planner.stored.by_identity(connection, identities)
    entries, children = merger.entries(connection, stored), planner.tables.mapping.children
    if children and planner.children and (of_children := planner.children.rows.merger):
        lists = list(map(live_children, stored.values[children.name]))
        each = iter(of_children.entries(connection, ExistingColumns.of([*chain(*lists)], children.mapping.fields)))
        entries = [with_children(entry, islice(each, len(own))) for entry, own in zip(entries, lists, strict=True)]
    return stored, entries
