"""Turns an outcome into Dagster metadata. Nothing from a file goes into Markdown, which would render its links."""

from typing import Any

import dagster as dg

from hery_pipelines.orchestration.dagster_internals import EngineEventData
from hery_pipelines.outcome import Change, Outcome, RowError, summary_lines, word_for

SHOWN_ROWS = 50
"""How many rows a table shows, since the UI does not paginate."""

_COUNTS = ("total", "accepted", "rejected", "created", "updated", "unchanged", "deleted", "error_count")


def outcome_metadata(outcome: Outcome) -> dict[str, Any]:
    metadata: dict[str, Any] = {"import_id": outcome.id, "status": outcome.status, "dry_run": outcome.dry_run}
    metadata |= count_metadata(outcome)
    for name in ("errors_file", "rejected_file", "changes_file"):
        if path := getattr(outcome, name):
            metadata[name] = dg.MetadataValue.path(path)
    tables: dict[str, list[dict[str, Any]]] = {
        "warnings": [{"warning": warning} for warning in outcome.warnings],
        "first_changes": _first_rows(outcome.changes, {"action", "column", "old", "new"}),
    }
    return metadata | {name: text_table(rows) for name, rows in tables.items() if rows} | error_metadata(outcome)


def count_metadata(outcome: Outcome) -> dict[str, Any]:
    metadata = {word_for(name, outcome): getattr(outcome, name) for name in _COUNTS}
    if related := ", ".join(f"{name}: {count}" for name, count in outcome.related_created.items()):
        metadata[f"related {word_for('created', outcome)}"] = related
    return {name.replace(" ", "_"): value for name, value in metadata.items()}


def error_metadata(outcome: Outcome) -> dict[str, Any]:
    rows = _first_rows(outcome.errors, {"column", "code", "message"})
    return {"first_errors": text_table(rows)} if rows else {}


def log_interruption(instance: dg.DagsterInstance, run: dg.DagsterRun, outcome: Outcome) -> None:
    """Shows what a run that never reached `report` has committed, with its errors and the way to carry on."""
    remedy = f"To carry on, re-execute this run, or run `hery resume {outcome.id}`."
    message = " ".join([*summary_lines(outcome), remedy])
    instance.report_engine_event(message, run, EngineEventData(metadata=outcome_metadata(outcome)))


def _first_rows(items: list[Change] | list[RowError], fields: set[str]) -> list[dict[str, Any]]:
    return [{"row": each.sheet_row, **each.model_dump(include=fields)} for each in items[:SHOWN_ROWS]]


def text_table(rows: list[dict[str, Any]]) -> dg.TableMetadataValue:
    texts = [{name: "" if value is None else str(value) for name, value in row.items()} for row in rows]
    records = [dg.TableRecord(row) for row in texts]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in rows[0]]))
