"""Opens a workbook's zip archive, within the limit on its unpacked size."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from hery_pipelines.formats.base import FileRefusal, unpacks_too_large
from hery_pipelines.formats.signatures import PASSWORD, SAVE_AS_XLSX, ZIP_ERRORS
from hery_pipelines.settings import MEGABYTE, Settings

BLOCK_SIZE = 128 * 1024


def damaged(detail: str = "part of it is missing or garbled") -> FileRefusal:
    return FileRefusal(
        f"The workbook is damaged: {detail}. Open it in Excel or LibreOffice, check it and save it again."
    )


def too_complex() -> FileRefusal:
    message = "The workbook has too many sheets, names or cell formats. Copy the rows into a new workbook."
    return FileRefusal(message, "too_large")


class Archive:
    """Gives access to a workbook's parts by name, ignoring case."""

    def __init__(self, zipped: ZipFile) -> None:
        self._zipped = zipped
        files = [member for member in zipped.infolist() if not member.filename.endswith("/")]
        self._members = {_normalize_name(member.filename): member for member in files}
        if len(self._members) != len(files):
            raise damaged("it holds two versions of one part")

    def __contains__(self, name: str) -> bool:
        return _normalize_name(name) in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def blocks(self, name: str, size: int = BLOCK_SIZE) -> Generator[bytes, None, None]:
        """Yields a part's bytes. The checksum is verified when the last block is read."""
        member = self._members.get(_normalize_name(name))
        # Workbooks use no other method, and zipfile unpacks the others without a bound.
        if member is None or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise damaged()
        if member.flag_bits & 1:
            raise FileRefusal(PASSWORD)
        try:
            with self._zipped.open(member) as stream:
                while block := stream.read(size):
                    yield block
        except ZIP_ERRORS:
            raise damaged() from None

    def not_a_workbook(self) -> FileRefusal:
        if "xl/workbook.bin" in self:
            return FileRefusal(f"The file is an Excel Binary Workbook (.xlsb). {SAVE_AS_XLSX}")
        if any(name.startswith("xl/") for name in self):
            return damaged()
        cause = "The file is a zip archive or another kind of document, not a workbook."
        return FileRefusal(f"{cause} Send the spreadsheet itself, saved as an Excel Workbook (.xlsx).")


@contextmanager
def open_archive(file: BinaryIO, settings: Settings) -> Iterator[Archive]:
    try:
        zipped = ZipFile(file)
    except ZIP_ERRORS:
        raise FileRefusal("The workbook is damaged or was cut short. Save it again and send the new copy.") from None
    with zipped:
        # The stated sizes can be trusted, since zipfile stops at them.
        if sum(member.file_size for member in zipped.infolist()) > settings.max_unpacked_mb * MEGABYTE:
            raise unpacks_too_large(settings)
        yield Archive(zipped)


def _normalize_name(name: str) -> str:
    return name.replace("\\", "/").lstrip("/").lower()
