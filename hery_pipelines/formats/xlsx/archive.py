"""Opens a workbook's zip archive, and explains the refusal of a file that is not a workbook."""

import struct
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from hery_pipelines.formats.base import FileRefusal, over_limit
from hery_pipelines.remedies import Remedy
from hery_pipelines.settings import MEGABYTE, Settings

BLOCK_SIZE = 128 * 1024
SAVE_AS_XLSX = "Open it in Excel or LibreOffice and save it as an Excel Workbook (.xlsx)."

_PASSWORD = "The workbook is protected with a password. Open it, remove the password and save it again."
_SEND_THE_SPREADSHEET = "Send the spreadsheet itself, saved as an Excel Workbook (.xlsx)."
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")
# zipfile has no one exception for a broken archive. A wrong offset, for one, is an OSError from seek.
_ZIP_ERRORS = (BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)


def damaged(detail: str = "part of it is missing or garbled") -> FileRefusal:
    return FileRefusal(
        f"The workbook is damaged: {detail}. Open it in Excel or LibreOffice, check it and save it again."
    )


def unpacks_too_large(settings: Settings) -> FileRefusal:
    cause = f"The workbook unpacks to more than {settings.max_unpacked_mb:,} MB"
    return over_limit(cause, "Split it into smaller files", "HERY_MAX_UNPACKED_MB")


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
            raise FileRefusal(_PASSWORD)
        try:
            with self._zipped.open(member) as stream:
                while block := stream.read(size):
                    yield block
        except _ZIP_ERRORS:
            raise damaged() from None

    def not_a_workbook(self) -> FileRefusal:
        if "content.xml" in self and "mimetype" in self:
            return FileRefusal(f"The file is in the OpenDocument format (.ods). {SAVE_AS_XLSX}")
        if "xl/workbook.bin" in self:
            return FileRefusal(f"The file is an Excel Binary Workbook (.xlsb). {SAVE_AS_XLSX}")
        if any(name.startswith("xl/") for name in self):
            return damaged()
        cause = "The file is a zip archive or another kind of document, not a workbook."
        return FileRefusal(f"{cause} {_SEND_THE_SPREADSHEET}")


@contextmanager
def open_archive(file: BinaryIO, settings: Settings) -> Iterator[Archive]:
    start = file.read(1024)
    if not start.startswith(b"PK"):
        raise _refuse_other_file(start, file)
    try:
        zipped = ZipFile(file)
    except _ZIP_ERRORS:
        if start[2:4] != b"\x03\x04":
            raise _refuse_other_file(start, file) from None
        raise FileRefusal("The workbook is damaged or was cut short. Save it again and send the new copy.") from None
    with zipped:
        # The stated sizes can be trusted, since zipfile stops at them.
        if sum(member.file_size for member in zipped.infolist()) > settings.max_unpacked_mb * MEGABYTE:
            raise unpacks_too_large(settings)
        yield Archive(zipped)


def _normalize_name(name: str) -> str:
    return name.replace("\\", "/").lstrip("/").lower()


def _refuse_other_file(start: bytes, file: BinaryIO) -> FileRefusal:
    """Returns the refusal of a file that is not a zip archive, which says what the file seems to be."""
    if not start:
        return FileRefusal("The file is empty. Save the workbook again and send the new copy.")
    if start.startswith(_COMPOUND_FILE):
        # Encrypted and .xls workbooks are both compound files. Stream names are aligned, so none spans two blocks.
        file.seek(0)
        if any(_ENCRYPTED_STREAM in block for block in iter(lambda: file.read(BLOCK_SIZE), b"")):
            return FileRefusal(_PASSWORD)
        return FileRefusal(f"The file is in the old Excel 97-2003 format (.xls). {SAVE_AS_XLSX}")
    text = start.decode("utf-16" if start.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")
    if text.lstrip().startswith(("<", "MIME-Version")):
        return FileRefusal(f"The file is a web page (HTML) or XML, not a workbook. {SAVE_AS_XLSX}")
    if "\0" in text or text.startswith("%PDF"):
        return FileRefusal(f"The file is not a workbook. {_SEND_THE_SPREADSHEET}")
    return FileRefusal(f"The file is plain text, such as CSV, not a workbook. {Remedy.READ_AS_CSV}", option="format")
