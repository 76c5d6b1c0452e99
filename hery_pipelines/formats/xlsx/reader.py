"""Reads one sheet of a workbook, a row at a time."""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from hery_pipelines.formats.base import Cell, Upload
from hery_pipelines.formats.xlsx.archive import damaged
from hery_pipelines.formats.xlsx.cell_reader import Converters
from hery_pipelines.formats.xlsx.rows import RowParser
from hery_pipelines.formats.xlsx.shared_strings import SharedStrings
from hery_pipelines.formats.xlsx.workbook import and_more, choose_sheet, open_workbook, quoted_names
from hery_pipelines.remedies import Remedy
from hery_pipelines.settings import Settings


def read(upload: Upload) -> Generator[list[Cell], None, None]:
    """Yields the rows up to the last with content. Damage, merged cells and hidden rows may show only at the end."""
    settings = upload.settings
    with open_workbook(upload.path, settings) as workbook, tempfile.TemporaryFile(dir=upload.work_folder) as spill:
        upload.epoch = workbook.epoch
        sheet = choose_sheet(workbook.sheets, upload.options.sheet)
        unread = [other for other in workbook.sheets if other.visible and other is not sheet]
        if unread and not upload.other_sheets_are_read:
            upload.warnings.append(
                f'Only the sheet "{sheet.name}" was read, not {quoted_names(unread)}. {Remedy.READ_OTHER_SHEET}'
            )

        strings = SharedStrings(spill)
        if workbook.strings_part:
            strings.load(workbook.archive.blocks(workbook.strings_part), settings.max_cell_length)
        converters = Converters(workbook, strings.look_up, settings.max_cell_length)
        parser = RowParser(converters, settings, uncalculated=workbook.uncalculated, long_strings=strings.any_long)
        last = 0
        with closing(workbook.archive.blocks(sheet.part)) as blocks:
            for _ in parser.parse(blocks):
                for number, cells in parser.rows:
                    while (last := last + 1) < number:
                        yield []
                    yield cells
                parser.rows.clear()
        if not parser.has_table:
            raise damaged()
        upload.warnings += _warnings(parser)


def sheet_names(path: Path, settings: Settings) -> list[str]:
    """Returns the names of the visible sheets."""
    with open_workbook(path, settings) as workbook:
        return [sheet.name for sheet in workbook.sheets if sheet.visible]


def _warnings(parser: RowParser) -> Iterator[str]:
    if parser.merged_count:
        others = and_more(parser.merged_count - 1)
        yield (
            f"The sheet has merged cells ({parser.first_merged}{others}). Only the first cell of each holds the value. "
            "If it is meant for all of them, unmerge them and fill them in."
        )
    if parser.hidden_count:
        others = and_more(parser.hidden_count - 1)
        yield (
            f"The sheet has hidden or filtered rows (row {parser.first_hidden}{others}). They are imported too. "
            "To leave rows out, delete them."
        )
