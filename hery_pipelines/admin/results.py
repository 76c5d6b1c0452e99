"""What the templates need to show an import: on its own page, and as a preview in the dialog."""

from datetime import timedelta
from typing import Any

from hery_pipelines.admin.overview import Standing
from hery_pipelines.admin.routing import Call, address
from hery_pipelines.admin.visitor import Visitor
from hery_pipelines.database import ledger, turns
from hery_pipelines.database.ledger import Entry
from hery_pipelines.importing import steering
from hery_pipelines.importing.doubts import doubts_in
from hery_pipelines.importing.paging import changes_of, errors_of
from hery_pipelines.resource import Resource
from hery_pipelines.settings import load_settings
from hery_pipelines.undo.api import has_leftovers, undo_outcome

SHOWN_CAUSES = 5
UNATTENDED = timedelta(minutes=1)


def progress_values(visitor: Visitor, standing: Standing) -> dict[str, Any]:
    entry = standing.entry
    running = turns.count_running(visitor.engine) if standing.place else 0
    unattended = standing.place == 1 and not running and ledger.now() - entry.queued_at > UNATTENDED
    return {"it": standing, "running": running, "unattended": unattended, "run_url": _run_url(visitor, entry)}


def result_values(call: Call, standing: Standing, path: str) -> dict[str, Any]:
    """`path` is where the links of the filters and the pagers lead."""
    outcome = standing.outcome
    chosen = {name: call.query(name) for name in ("column", "code", "page", "changes")}
    errors = errors_of(outcome)
    causes = [each for each in outcome.errors if each.row is None][:SHOWN_CAUSES]
    return {
        "it": standing,
        "is_table": isinstance(call.visitor.importable(outcome.resource), Resource),
        "causes": causes,
        "doubts": doubts_in([*causes, *errors.first_of_each_column("ambiguous_value")]),
        "errors": errors.page(call.page_number(), chosen["column"], chosen["code"]),
        "changes": changes_of(outcome).page(call.page_number("changes")),
        "chosen": chosen,
        "link": lambda **changed: address(call.request, path, **(chosen | changed)),
    }


def action_values(visitor: Visitor, standing: Standing) -> dict[str, Any]:
    entry, outcome = standing.entry, standing.outcome
    is_left_over = outcome.status == "undone" and has_leftovers(visitor.engine, entry.id)
    return {
        "can_amend": steering.can_amend(entry, outcome),
        "can_resume": steering.can_resume(visitor.engine, entry),
        "can_undo": steering.can_undo(entry, outcome) or is_left_over,
        "run_url": _run_url(visitor, entry),
        "undo": undo_outcome(visitor.engine, entry.id) if standing.is_over else None,
    }


def _run_url(visitor: Visitor, entry: Entry) -> str | None:
    """Not for somebody with a scope, since Dagster's UI shows the runs of every scope."""
    base = load_settings().dagster_url
    return f"{base.rstrip('/')}/runs/{entry.run_id}" if base and entry.run_id and visitor.scope is None else None
