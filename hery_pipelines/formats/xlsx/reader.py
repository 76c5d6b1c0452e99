"""Reads one sheet of a workbook, a row at a time."""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from hery_pipelines.formats.archive import damaged
from hery_pipelines.formats.base import Area, Cell, Upload
from hery_pipelines.formats.sheets import choose_sheet, hidden_warning, linked, warn_of_merged_cells
from hery_pipelines.formats.xlsx.cell_reader import Converters
from hery_pipelines.formats.xlsx.layout import SheetLayout
from hery_pipelines.formats.xlsx.rows import RowParser
from hery_pipelines.formats.xlsx.shared_strings import SharedStrings
from hery_pipelines.formats.xlsx.workbook import open_workbook
from hery_pipelines.settings import Settings


def read(upload: Upload) -> Generator[list[Cell], None, None]:
    """Yields the rows up to the last with content. Damage, merged cells and hidden rows may show only at the end."""
    settings = upload.settings
    with open_workbook(upload.path, settings) as workbook, tempfile.TemporaryFile(dir=upload.work_folder) as spill:
        sheet = workbook.sheets[choose_sheet([(each.name, each.visible) for each in workbook.sheets], upload)]
        layout = SheetLayout(workbook.archive, sheet.part)
        links = layout.links()
        upload.epoch = workbook.epoch
        upload.ends_with_record = workbook.is_own
        upload.merged_areas = partial(_merged_areas, upload, sheet.part)
        upload.totals_rows = layout.totals_rows

        strings = SharedStrings(spill)
        if workbook.strings_part:
            strings.load(workbook.archive.blocks(workbook.strings_part), settings.max_cell_length)
        converters = Converters(workbook, strings.look_up, settings.max_cell_length, strings.any_protected)
        parser = RowParser(converters, settings, uncalculated=workbook.uncalculated, long_strings=strings.any_long)
        last = 0
        with closing(workbook.archive.blocks(sheet.part)) as blocks:
            for _ in parser.parse(blocks):
                for number, cells in parser.rows:
                    while (last := last + 1) < number:
                        yield []
                    if number in links:
                        yield [linked(cell, links[number].get(n)) for n, cell in enumerate(cells)]
                    else:
                        yield cells
                parser.rows.clear()
        if not parser.has_table:
            raise damaged()
        if parser.merged_count:
            warn_of_merged_cells(upload, parser.first_merged, parser.merged_count)
        if parser.hidden_count:
            upload.warnings.append(hidden_warning(parser.first_hidden, parser.hidden_count))


def _merged_areas(upload: Upload, part: str) -> Iterator[Area]:
    with open_workbook(upload.path, upload.settings) as workbook:
        yield from SheetLayout(workbook.archive, part).merged_areas()


def sheet_names(path: Path, settings: Settings) -> list[str]:
    """Returns the names of the visible sheets."""
    with open_workbook(path, settings) as workbook:
        return [sheet.name for sheet in workbook.sheets if sheet.visible]
