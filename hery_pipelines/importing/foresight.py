"""Lets the dry run of a workbook's sheet count as found what the sheets before it would create."""

import json
from collections.abc import Sequence
from typing import Any

from hery_pipelines.cells.writing import to_cell
from hery_pipelines.fields import Column, Field
from hery_pipelines.formats.text import cell_text
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.folder import ImportFolder
from hery_pipelines.importing.names import Match
from hery_pipelines.importing.plan import Plan
from hery_pipelines.importing.run import Run


def _place(column: Column) -> str:
    return f"{column.table.fullname}.{column.name}"


def note(run: Run, batch: Batch, plan: Plan, new_parents: Sequence[tuple[Field, Any]]) -> None:
    if run.request.earlier_sheets is None:
        return
    values: list[tuple[Column, list[Any]]] = [
        (field.column, list(plan.written_values(batch, field.name).values()))
        for field in run.judge.binding.stored_fields
        if field.column is not None and not field.link and not field.secret
    ]
    values += [
        (link.target, [name for each, name in new_parents if each is field]) for field, link in run.judge.binding.links
    ]
    with run.folder.foreseen.open("a", encoding="utf-8") as file:
        for column, names in values:
            print(
                json.dumps([_place(column), [cell_text(to_cell(each)) for each in names if each is not None]]),
                file=file,
            )


def recall(run: Run) -> None:
    run.folder.foreseen.unlink(missing_ok=True)
    paths = [ImportFolder(each).foreseen for each in run.request.earlier_sheets or ()]
    for path in [path for path in paths if path.exists()]:
        with path.open(encoding="utf-8") as file:
            for place, texts in map(json.loads, file):
                for book in run.planner.lookups.books:
                    if place == _place(book.link.target):
                        names, _ = run.judge.fit(book.link.target, texts)
                        book.add(Match("pending", name) for name in names if name is not None)
