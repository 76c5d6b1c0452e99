"""The commands about past imports."""

import json
from datetime import timedelta

import click

from hery_pipelines.cli import display
from hery_pipelines.cli.flags import json_flag
from hery_pipelines.database.engines import open_engine
from hery_pipelines.ledger.entries import get_entry, recent_entries
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.messages import counted
from hery_pipelines.runs import prune as pruning
from hery_pipelines.runs.api import outcome_of
from hery_pipelines.settings import MEGABYTE


@click.command()
@click.argument("import_id", metavar="[ID]", required=False)
@click.option("--resource", help="Only the imports of this resource.")
@click.option("--limit", type=click.IntRange(min=1), default=20, show_default=True, help="How many to list.")
@json_flag
def runs(import_id: str | None, resource: str | None, limit: int, as_json: bool) -> None:
    """List the latest imports, or show one in full."""
    with open_engine() as engine:
        ensure_ledger(engine)
        entries = [get_entry(engine, import_id)] if import_id else recent_entries(engine, resource, limit)
        outcomes = [outcome_of(engine, entry) for entry in entries]
    if as_json:
        documents = [outcome.model_dump(mode="json") for outcome in outcomes]
        click.echo(json.dumps(documents[0] if import_id else documents, indent=2))
    elif import_id:
        display.show_outcome(outcomes[0], entries[0].request.options)
    elif not entries:
        click.echo("There have been no imports.")
    else:
        rows = [
            (
                entry.id,
                f"{entry.created_at:%Y-%m-%d %H:%M}",
                entry.resource,
                entry.request.file_name,
                f"{outcome.status} (dry run)" if outcome.dry_run else outcome.status,
                f"{outcome.accepted:,}",
                f"{outcome.rejected:,}",
            )
            for entry, outcome in zip(entries, outcomes, strict=True)
        ]
        display.table(("Id", "Time (UTC)", "Resource", "File", "Status", "Accepted", "Rejected"), rows)


@click.command()
@click.option(
    "--older-than",
    "days",
    type=click.IntRange(0, 36500),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="Counted from an import's end.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def prune(days: int, dry_run: bool) -> None:
    """Delete old imports' uploads, reports and undo journals.

    What a queued, running, failed or cancelled import needs is kept. Undo or resume such an import to let it go.
    """
    with open_engine() as engine:
        pruned = pruning.prune(engine, timedelta(days=days), dry_run)
    what = f"{counted(pruned.imports, 'import')} and {counted(pruned.work_folders, 'work folder')}"
    click.echo(f"{'Would prune' if dry_run else 'Pruned'} {what}: {pruned.bytes / MEGABYTE:,.1f} MB of files.")


COMMANDS = [runs, prune]
