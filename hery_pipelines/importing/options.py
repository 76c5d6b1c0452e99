"""Applies the defaults of an import's options, once."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC
from zoneinfo import ZoneInfo

from hery_pipelines.codecs.base import Locale
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.options import ImportOptions
from hery_pipelines.resource import Importable, Resource, fields_of, own_options

BATCH_ROWS = 5000
BATCH_CELLS = 100_000
DEFAULT_MAX_DELETED = "10%"


@dataclass(frozen=True)
class ResolvedOptions:
    """An import's options with every default applied."""

    given: ImportOptions
    """The options as they were recorded, for the format's reader and the header rules."""
    dry_run: bool
    mode: str
    keep_last: bool
    on_conflict: str
    max_rejected: int | str | None
    max_deleted: int | str
    amends: str | None
    batch_size: int
    locale: Locale
    """What the options say of every field's cells."""
    keeps_if_empty: bool
    date_order: str | None
    decimal_mark: str | None
    null_values: frozenset[str]
    own_decimal_mark: str | None
    own_null_values: frozenset[str]
    """The two `own_` options are the resource's own, which applied to every earlier import as well."""

    def without_nulls(self, cells: Sequence[Cell]) -> Sequence[Cell]:
        """Empties the cells that `null_values` lists."""
        return ["" if cell_text(cell) in self.null_values else cell for cell in cells] if self.null_values else cells


def resolve_options(declaration: Resource | Importable, options: ImportOptions) -> ResolvedOptions:
    own = own_options(declaration)
    return ResolvedOptions(
        given=options,
        dry_run=bool(options.dry_run),
        mode=options.mode or "upsert",
        keep_last=options.on_duplicate == "keep_last",
        on_conflict=options.on_conflict or "reject",
        max_rejected=options.max_rejected,
        max_deleted=DEFAULT_MAX_DELETED if options.max_deleted is None else options.max_deleted,
        amends=options.amends,
        batch_size=options.batch_size or max(1, min(BATCH_ROWS, BATCH_CELLS // len(fields_of(declaration)))),
        locale=Locale(
            zone=ZoneInfo(options.timezone) if options.timezone else UTC,
            earliest_year=options.earliest_year,
            percent=options.percent,
            rounding=bool(options.rounding),
        ),
        keeps_if_empty=options.on_empty == "keep",
        date_order=options.date_order,
        decimal_mark=options.decimal_mark,
        null_values=frozenset(map(str.strip, options.null_values or ())),
        own_decimal_mark=own.decimal_mark,
        own_null_values=frozenset(map(str.strip, own.null_values or ())),
    )
