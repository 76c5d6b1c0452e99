"""Prints the commands' output. Whatever came from a file is printed as plain text."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from hery_pipelines.cli.causes import EXAMPLES, Cause, causes_of, settling_options
from hery_pipelines.cli.flags import as_shell_flags
from hery_pipelines.messages import counted, listed, printable, quoted
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import (
    INTERRUPTED,
    LOCKED_LABEL,
    STAGE_LABELS,
    Outcome,
    Progress,
    Unmatched,
    rows_done,
    summary_lines,
)
from hery_pipelines.runs.submit import NOT_INHERITED

MAX_SHOWN = 20
PIPED_WIDTH = 200

_COLOURS = {"completed": "green", "refused": "red", "failed": "red", "cancelled": "yellow"}
_STAGES = {"waiting": "Waiting for another import", "locked": LOCKED_LABEL, **STAGE_LABELS}


def echo(text: str = "", colour: str | None = None) -> None:
    click.secho(printable(text), fg=colour, bold=colour is not None or None)


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in titles:
        grid.add_column(title, overflow="fold", no_wrap=title in ("Row", "Id"))
    for row in rows:
        grid.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else PIPED_WIDTH
    with console.capture() as capture:
        console.print(grid)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()), color=console.is_terminal)


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    """Yields a callback that shows progress on a terminal. Without a terminal, it only reports a wait."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[rows]}"), TimeElapsedColumn())
    with Bar(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task, stages = bar.add_task("Starting", total=None, rows=""), set()

        def show(progress: Progress) -> None:
            if progress.stage in ("waiting", "locked") and progress.stage not in stages and not console.is_terminal:
                click.echo(_STAGES[progress.stage] + ".", err=True)
            stages.add(progress.stage)
            rows = "" if progress.stage == "waiting" else rows_done(progress)
            # Never quite complete, or the clock would stop at the end of the first stage.
            total = None if progress.total is None else progress.total + 1
            bar.update(task, description=_STAGES[progress.stage], completed=progress.done, total=total, rows=rows)

        yield show


def show_outcome(outcome: Outcome, options: ImportOptions, file: str | None = None) -> None:
    """Prints an outcome. `file` is the name under which the file was given, for the command that settles its errors."""
    headline, *counts = summary_lines(outcome)
    echo(headline, "yellow" if outcome.status == "completed" and outcome.error_count else _COLOURS.get(outcome.status))
    for line in counts:
        echo(line)
    if outcome.progress is not None and outcome.status == "running":
        echo(f"{_STAGES[outcome.progress.stage]}: {outcome.progress.done:,} rows so far.")
    for warning in outcome.warnings:
        echo(f"Note: {warning}")
    if outcome.dry_run and outcome.changes:
        changes = [
            (each.sheet_row, each.action, each.column, each.old, each.new) for each in outcome.changes[:MAX_SHOWN]
        ]
        table(("Row", "Action", "Column", "Old", "New"), changes)
    _show_unmatched(outcome.unmatched)
    _show_causes(causes := causes_of(outcome))
    for label, text in chain(_files(outcome), _next_commands(outcome, options, causes, file)):
        echo(f"{label + ':':<15}{text}")


def _show_unmatched(unmatched: Sequence[Unmatched]) -> None:
    for each in islice((each for each in unmatched if each.suggestions), MAX_SHOWN):
        start = f"{quoted(each.value)} in {each.column} {'is new' if each.created else 'is not known'}"
        echo(
            f"Note: {start}, in {counted(each.rows, 'row')}. Is it {listed(list(map(quoted, each.suggestions)), 'or')}?"
        )


def _show_causes(causes: Sequence[Cause]) -> None:
    rows: list[tuple[object, ...]] = []
    for cause in causes[:MAX_SHOWN]:
        if cause.examples[0].row is None:
            for error in cause.examples:
                echo(error.message)
            continue
        for index, error in enumerate(cause.examples[:EXAMPLES]):
            rows.append((None if index else f"{cause.count:,}", error.sheet_row, error.column, error.message))
    if rows:
        table(("Errors", "Row", "Column", "Problem"), rows)
    if len(causes) > MAX_SHOWN:
        echo(f"Shown: {MAX_SHOWN} of {counted(len(causes), 'cause')}.")


def _files(outcome: Outcome) -> Iterator[tuple[str, str]]:
    yield "Import", outcome.id
    files = {
        "All errors": outcome.errors_file,
        "All changes": outcome.changes_file,
        "Rejected rows": outcome.rejected_file,
    }
    yield from ((label, short_path(path)) for label, path in files.items() if path)


def _next_commands(
    outcome: Outcome, options: ImportOptions, causes: Sequence[Cause], file: str | None
) -> Iterator[tuple[str, str]]:
    given = options.model_dump(mode="json", exclude_none=True)
    settling, command = settling_options(causes, given), None
    if outcome.rejected_file and outcome.status == "completed" and not outcome.dry_run:
        # The rows that were accepted must not be imported again, since they may have no key.
        needed = {*NOT_INHERITED, "encoding"} - ({"mode"} if options.mode == "sync" else set())
        # A file in the store has to be downloaded to be mended.
        path = Path(outcome.rejected_file).name if "://" in outcome.rejected_file else short_path(outcome.rejected_file)
        command = f"hery import {outcome.resource} {shlex.quote(path)} --amends {outcome.id}"
        given = {name: value for name, value in given.items() if name in needed}
        yield "Once mended", command + as_shell_flags(given)
    elif file:
        command = f"hery import {outcome.resource} {shlex.quote(file)}"
        given = {name: value for name, value in given.items() if (name, value) != ("format", Path(file).suffix[1:])}
    if command and settling:
        yield "To settle", command + as_shell_flags(given | settling)
    if outcome.status in INTERRUPTED:
        yield "To carry on", f"hery resume {outcome.id}"


def short_path(path: str) -> str:
    return str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else path
