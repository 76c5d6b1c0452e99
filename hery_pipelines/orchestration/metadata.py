"""An outcome as Dagster's UI shows it. Nothing from a file goes into Markdown, which would render its links."""

from typing import Any

import dagster as dg

from hery_pipelines.outcome import Outcome

SHOWN_ROWS = 50
"""The UI does not page a table."""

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
        "first_changes": [
            {"row": each.sheet_row, **each.model_dump(include={"action", "column", "old", "new"})}
            for each in outcome.changes[:SHOWN_ROWS]
        ],
        "first_errors": [
            {"row": each.sheet_row, **each.model_dump(include={"column", "code", "message"})}
            for each in outcome.errors[:SHOWN_ROWS]
        ],
    }
    return metadata | {name: _table(rows) for name, rows in tables.items() if rows}


def _table(rows: list[dict[str, Any]]) -> dg.TableMetadataValue:
    records = [
        dg.TableRecord({name: "" if value is None else str(value) for name, value in row.items()}) for row in rows
    ]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in rows[0]]))
