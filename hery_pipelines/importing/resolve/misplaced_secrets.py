"""Keeps an error from quoting a secret that stands in another field's column."""

from collections.abc import Callable

import sqlalchemy as sa

from hery_pipelines.codecs.annotations import has_validators
from hery_pipelines.codecs.cells import fold
from hery_pipelines.formats.base import Cell
from hery_pipelines.importing.batch import Batch, Faults
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.row_errors import without_cell
from hery_pipelines.mapping.fields import Field, LinkedField

_MATCHED = ("duplicate_key", "already_exists", "ambiguous_match", "conflict", "cycle")
"""The codes of the cells that have matched another row or a record, and so are in their places."""


def hide_misplaced_secrets(planner: Planner, connection: sa.Connection, batch: Batch, plan: Plan) -> None:
    """Takes out of a plan's faults each cell that may be its row's secret."""
    if not plan.faults or not any(_secrets(each, rows) for each, rows, _ in planner.levels(batch, plan)):
        return
    if plan.children:  # A record's cells are spread over several rows, so nothing shows that they are in their places.
        _hide(plan.faults, lambda *_: True)
        _hide(plan.children.rows.faults, lambda *_: True)
    else:
        _hide(plan.faults, _SecretFinder(planner, connection, batch).may_be_in)


def _secrets(planner: Planner, batch: Batch) -> list[str]:
    return [name for name in batch.cells if planner.tables.mapping.fields[name].confidential]


def _hide(faults: Faults, is_suspect: Callable[[int, str], bool]) -> None:
    for n, own in faults.items():
        quoting = (each for each in own if each.value and each.code not in _MATCHED)
        hidden = {each for each in quoting if is_suspect(n, each.field or "")}
        faults[n] = [without_cell(each) if each in hidden else each for each in own]


class _SecretFinder:
    def __init__(self, planner: Planner, connection: sa.Connection, batch: Batch) -> None:
        self._planner, self._connection, self._cells = planner, connection, batch.cells
        self._secrets, self._order = _secrets(planner, batch), list(batch.cells)
        self._names: dict[Field, set[str] | None] = {}

    def may_be_in(self, n: int, name: str) -> bool:
        """Whether a secret may have been typed in a field's cell, shifted into it, or swapped with it."""
        if name not in self._cells:
            return False
        last = self._planner.last_field
        may_have_moved_left = last is None or self._cells[last][n] == ""
        return any(
            self._cells[secret][n] == ""
            or may_have_moved_left
            or self._order.index(name) > self._order.index(secret)
            or self._would_take(self._planner.tables.mapping.fields[name], self._cells[secret][n])
            for secret in self._secrets
        )

    def _would_take(self, field: Field, secret: Cell) -> bool:
        """Whether a field may accept this cell. Neither the database nor the application sees it: they might log it."""
        validator = self._planner.validator
        values, errors = validator.converter.parse(field.name, [secret])
        if errors:
            return False
        if isinstance(field, LinkedField):
            if field not in self._names:
                self._names[field] = self._planner.lookups.cache[field.name].folded_names_if_few(self._connection)
            names = self._names[field]
            return names is None or not names.isdisjoint(map(fold, field.names_in(values)))
        if has_validators(validator.resource.schema, field.name):
            return True
        return not validator.schema.column(field.name, values, set())[1]
