"""The commands that write to the application's tables."""

import json
import sys
from contextlib import redirect_stdout
from typing import Any, NoReturn

import click
import sqlalchemy as sa

from hery_pipelines.cli import display
from hery_pipelines.cli.exit_codes import ExitCode, exit_code_of
from hery_pipelines.cli.flags import json_flag, option_flags, parse_flags
from hery_pipelines.database.engines import open_engine
from hery_pipelines.ledger.entries import get_entry
from hery_pipelines.options import ROW_OPTIONS, ImportOptions
from hery_pipelines.outcome import REPORTED, Outcome
from hery_pipelines.registry import load_registry
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.runs.api import get_import
from hery_pipelines.runs.runner import nothing_to_resume
from hery_pipelines.runs.submit import check_source, submit_import
from hery_pipelines.runs.workbook import import_sheets
from hery_pipelines.undo.api import undo_import


def _run(declaration: Resource | Importable, import_id: str, engine: sa.Engine) -> Outcome:
    # What the application's own code prints must not end up in the JSON.
    with display.progress_bar() as on_progress, redirect_stdout(sys.stderr):
        from hery_pipelines.orchestration.in_process import run_job

        return run_job(declaration, import_id, engine, on_progress)


def _finish(outcome: Outcome, engine: sa.Engine, as_json: bool, file: str | None = None) -> NoReturn:
    if as_json:
        click.echo(outcome.model_dump_json(indent=2))
    else:
        display.show_outcome(outcome, get_entry(engine, outcome.id).request.options, file)
    sys.exit(exit_code_of(outcome))


@click.command("import")
@click.argument("resource")
@click.argument("file")
@json_flag
@click.option("--queue", is_flag=True, help="Leave it to the Dagster daemon, and return at once.")
@option_flags(ImportOptions)
def import_(resource: str, file: str, as_json: bool, queue: bool, **flags: Any) -> None:
    """Import FILE into RESOURCE, as a Dagster run. A FILE of - is standard input."""
    options, registry = parse_flags(ImportOptions, flags), load_registry()
    declaration = registry.importable(resource)
    source = sys.stdin.buffer if file == "-" else file
    check_source(source)
    with open_engine(registry) as engine:
        import_id = submit_import(declaration, source, engine, options, for_queue=queue)
        outcome = get_import(import_id, engine) if queue else _run(declaration, import_id, engine)
        _finish(outcome, engine, as_json, file)


@click.command()
@click.argument("file")
@click.argument("resources", nargs=-1)
@json_flag
@option_flags(ImportOptions, without=("format", "sheet", "amends", "encoding", "delimiter", *ROW_OPTIONS))
def workbook(file: str, resources: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Import a workbook's sheets, parents first.

    Each sheet goes into the resource of its name. Name RESOURCES to import only those.
    """
    options, registry = parse_flags(ImportOptions, flags), load_registry()
    targets = list(map(registry.importable, resources or registry.imports))
    with open_engine(registry) as engine:

        def run(declaration: Resource | Importable, import_id: str) -> Outcome:
            outcome = _run(declaration, import_id, engine)
            if not as_json:
                display.show_outcome(outcome, options)
                display.echo()
            return outcome

        outcomes = import_sheets(targets, file, engine, options, run, only_those_with_a_sheet=not resources)
    if as_json:
        click.echo(json.dumps({name: each.model_dump(mode="json") for name, each in outcomes.items()}, indent=2))
    exit_codes = set(map(exit_code_of, outcomes.values()))
    sys.exit(ExitCode.FAILED if ExitCode.FAILED in exit_codes else max(exit_codes, default=ExitCode.ACCEPTED))


@click.command()
@click.argument("import_id", metavar="ID")
@json_flag
def resume(import_id: str, as_json: bool) -> None:
    """Carry on with a failed or cancelled import, from its stored file."""
    registry = load_registry()
    with open_engine(registry) as engine:
        outcome = get_import(import_id, engine)
        if outcome.status in ("running", "undone"):
            raise nothing_to_resume(import_id, outcome.status)
        if outcome.status not in REPORTED:
            outcome = _run(registry.importable(outcome.resource), import_id, engine)
        _finish(outcome, engine, as_json)


@click.command()
@click.argument("import_id", metavar="ID")
@json_flag
def undo(import_id: str, as_json: bool) -> None:
    """Take an import back. Rows that were edited since stay, and make the exit status 3.

    Running it again tries those rows again.
    """
    registry = load_registry()
    with open_engine(registry) as engine:
        outcome = undo_import(registry.importable(get_import(import_id, engine).resource), import_id, engine)
        imported = get_import(import_id, engine)
    is_untouched = imported.status not in ("undone", "refused") and not imported.dry_run
    if as_json:
        click.echo(outcome.model_dump_json(indent=2))
    else:
        display.echo(f"Restored {outcome.restored:,}, removed {outcome.removed:,}, left {outcome.conflict_count:,}.")
        if outcome.conflicts:
            rows = [(each.sheet_row, each.message) for each in outcome.conflicts[: display.MAX_SHOWN]]
            display.table(("Row", "Conflict"), rows)
        if is_untouched:
            display.echo(
                "Nothing could be undone. If a later import changed these rows, undo that one first.", "yellow"
            )
        for warning in outcome.warnings:
            display.echo(f"Note: {warning}")
        if outcome.conflicts_file:
            display.echo(f"All conflicts: {display.short_path(outcome.conflicts_file)}")
    sys.exit(ExitCode.REJECTED_ROWS if outcome.conflict_count or is_untouched else ExitCode.ACCEPTED)


COMMANDS = [import_, workbook, resume, undo]
