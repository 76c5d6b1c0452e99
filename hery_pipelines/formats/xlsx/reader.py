"""Reads one sheet of a workbook, a row at a time."""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from hery_pipelines.formats.base import Cell, Upload
from hery_pipelines.formats.xlsx.archive import damaged, open_archive
from hery_pipelines.formats.xlsx.cell_reader import Converters
from hery_pipelines.formats.xlsx.parsing import refuse_doctypes
from hery_pipelines.formats.xlsx.rows import RowParser
from hery_pipelines.formats.xlsx.shared_strings import SharedStrings
from hery_pipelines.formats.xlsx.workbook import choose_sheet, load_workbook, quoted_names
from hery_pipelines.remedies import Remedy
from hery_pipelines.settings import Settings


def read(upload: Upload) -> Generator[list[Cell], None, None]:
    """The rows up to the last that has content. Damage, merged cells and hidden rows may show only at the end."""
    settings = upload.settings
    with (
        upload.path.open("rb") as file,
        open_archive(file, settings) as archive,
        tempfile.TemporaryFile(dir=upload.work_folder) as spill,
    ):
        refuse_doctypes(archive)
        workbook = load_workbook(archive)
        upload.epoch = workbook.epoch
        sheet = choose_sheet(workbook.sheets, upload.options.sheet)
        unread = [other for other in workbook.sheets if other.visible and other is not sheet]
        if unread and not upload.other_sheets_are_read:
            upload.warnings.append(
                f'Only the sheet "{sheet.name}" was read, not {quoted_names(unread)}. {Remedy.READ_OTHER_SHEET}'
            )

        strings = SharedStrings(spill)
        if workbook.strings_part:
            strings.load(archive.blocks(workbook.strings_part), settings.max_cell_length)
        converters = Converters(workbook, strings.look_up, settings.max_cell_length)
        parser = RowParser(converters, settings, uncalculated=workbook.uncalculated, long_strings=strings.any_long)
        last = 0
        with closing(archive.blocks(sheet.part)) as blocks:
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
    """Of the visible sheets."""
    with path.open("rb") as file, open_archive(file, settings) as archive:
        refuse_doctypes(archive)
        return [sheet.name for sheet in load_workbook(archive).sheets if sheet.visible]


def _warnings(parser: RowParser) -> Iterator[str]:
    if parser.merged_count:
        others = f" and {parser.merged_count - 1:,} more" if parser.merged_count > 1 else ""
        yield (
            f"The sheet has merged cells ({parser.first_merged}{others}). Only the first cell of each holds the value. "
            "If it is meant for all of them, unmerge them and fill them in."
        )
    if parser.hidden_count:
        others = f" and {parser.hidden_count - 1:,} more" if parser.hidden_count > 1 else ""
        yield (
            f"The sheet has hidden or filtered rows (row {parser.first_hidden}{others}). They are imported too. "
            "To leave rows out, delete them."
        )
