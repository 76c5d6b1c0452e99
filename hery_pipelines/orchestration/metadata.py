"""Turns an outcome into Dagster metadata. Nothing from a file goes into Markdown, which would render its links."""

from typing import Any

import dagster as dg

from hery_pipelines.outcome import Change, Outcome, RowError

SHOWN_ROWS = 50
"""How many rows a table shows, since the UI does not paginate."""

_COUNTS = ("total", "accepted", "rejected", "created", "updated", "unchanged", "deleted", "error_count")


def outcome_metadata(outcome: Outcome) -> dict[str, Any]:
    metadata: dict[str, Any] = {"import_id": outcome.id, "status": outcome.status, "dry_run": outcome.dry_run}
    metadata |= {name: getattr(outcome, name) for name in _COUNTS}
    if outcome.related_created:
        metadata["related_created"] = ", ".join(f"{name}: {count}" for name, count in outcome.related_created.items())
    for name in ("errors_file", "rejected_file", "changes_file"):
        if path := getattr(outcome, name):
            metadata[name] = dg.MetadataValue.path(path)
    tables: dict[str, list[dict[str, Any]]] = {
        "warnings": [{"warning": warning} for warning in outcome.warnings],
        "first_changes": _first_rows(outcome.changes, {"action", "column", "old", "new"}),
        "first_errors": _first_rows(outcome.errors, {"column", "code", "message"}),
    }
    return metadata | {name: _table(rows) for name, rows in tables.items() if rows}


def _first_rows(items: list[Change] | list[RowError], fields: set[str]) -> list[dict[str, Any]]:
    return [{"row": each.sheet_row, **each.model_dump(include=fields)} for each in items[:SHOWN_ROWS]]


def _table(rows: list[dict[str, Any]]) -> dg.TableMetadataValue:
    texts = [{name: "" if value is None else str(value) for name, value in row.items()} for row in rows]
    records = [dg.TableRecord(row) for row in texts]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in rows[0]]))
