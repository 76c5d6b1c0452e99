"""Keeps an error from quoting a secret that stands in another field's column."""

from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from hery_pipelines.codecs.cells import fold
from hery_pipelines.importing.batch import Batch, Fault, Faults
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.row_errors import without_cell
from hery_pipelines.mapping.fields import Field, LinkedField

_MATCHED = ("duplicate_key", "already_exists", "ambiguous_match", "conflict", "cycle")
"""The codes of the cells that have matched another row or a record, and so are in their places."""


def hide_misplaced_secrets(planner: Planner, connection: sa.Connection, batch: Batch, plan: Plan) -> None:
    """Takes out of a plan's faults each cell that may be its row's secret."""
    if not plan.faults:
        return
    levels = [_Rows(planner, connection, batch, plan.faults)]
    if planner.children and plan.children and batch.members:
        levels.append(_Rows(planner.children.rows, connection, batch.members.children, plan.children.rows.faults))
    if not any(each.secrets for each in levels):
        return
    for rows in levels:
        for n, faults in rows.faults.items():
            suspect = (each for each in faults if each.value and each.code not in _MATCHED)
            # A record's cells are spread over several rows, so nothing shows that they are in their places.
            hidden = {each for each in suspect if batch.members or rows.may_be_secret(n, each)}
            rows.faults[n] = [without_cell(each) if each in hidden else each for each in faults]


@dataclass
class _Rows:
    planner: Planner
    connection: sa.Connection
    batch: Batch
    faults: Faults

    def __post_init__(self) -> None:
        self._names: dict[Field, set[str] | None] = {}

    @cached_property
    def secrets(self) -> list[str]:
        return [name for name in self.batch.cells if self.planner.tables.mapping.fields[name].confidential]

    def may_be_secret(self, n: int, fault: Fault) -> bool:
        """Whether a secret may have been typed in the faulty cell, swapped with it, or shifted into it."""
        cells, names = self.batch.cells, list(self.batch.cells)
        if fault.field not in names:
            return False
        field, faulty = self.planner.tables.mapping.fields[fault.field], {each.field for each in self.faults[n]}
        for secret in self.secrets:
            distance = names.index(field.name) - names.index(secret)
            may_be_shifted = distance == 1 or (distance == -1 and cells[names[-1]][n] == "") or len(faulty) > 1
            if cells[secret][n] == "" or may_be_shifted or self._would_take(field, secret, n):
                return True
        return False

    def _would_take(self, field: Field, secret: str, n: int) -> bool:
        """Whether the field would accept the cell in the secret's column."""
        values, errors = self.planner.validator.converter.parse(field.name, [self.batch.cells[secret][n]])
        if errors:
            return False
        if isinstance(field, LinkedField):
            names = self._folded_names(field)
            return names is None or not names.isdisjoint(map(fold, field.names_in(values)))
        return not self.planner.validator.schema.column(field.name, values, set())[1]

    def _folded_names(self, field: LinkedField) -> set[str] | None:
        """Returns all of a lookup's names, unless they are many. A query for the secret might end up in a log."""
        if field not in self._names:
            with closing(self.planner.lookups.cache[field.name].all_names(self.connection)) as chunks:
                first = set(map(fold, next(chunks, [])))
                self._names[field] = None if next(chunks, None) else first
        return self._names[field]
