"""Detects a dropped file that is incomplete because its copy has stalled."""

import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import sqlalchemy as sa

from hery_pipelines.database.connection import with_retry
from hery_pipelines.formats.base import Upload
from hery_pipelines.formats.containers import ZIP, is_packed
from hery_pipelines.formats.csv import DEFAULT_DELIMITERS, sample_header, sample_last_row
from hery_pipelines.formats.ods import ODS
from hery_pipelines.formats.xlsx import XLSX
from hery_pipelines.ledger.entries import LedgerEntry, later_entries
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.settings import MEGABYTE, load_settings
from hery_pipelines.storage.s3 import ObjectPath, list_folder, open_object

TAKEN = ".taken"
"""The hidden folder into which a dropped file is renamed."""
SAMPLE_BYTES = 64 * 1024
CONTINUED = "The dropped file has grown or been continued since it was taken, so it was not whole"


def may_be_partial(upload: Upload, seen_growing: bool) -> bool:
    """Whether a file that has stopped changing seems to end in the middle."""
    with upload.path.open("rb") as file:
        head = file.read(SAMPLE_BYTES)
        if upload.options.format in (XLSX.name, ODS.name, ZIP):
            return b"PK\x03\x04".startswith(head[:4]) and not zipfile.is_zipfile(file)
        if is_packed(upload.path):  # If it is cut, it is refused when it is unpacked.
            return seen_growing
        # At a multiple of four bytes, so that UTF-16 and UTF-32 stay in step.
        file.seek(max(len(head), (upload.path.stat().st_size - SAMPLE_BYTES) // 4 * 4))
        text = _decoded(head + file.read(), upload)
    if text.removesuffix("\x1a").endswith(("\n", "\r")):
        return False
    if seen_growing or not text or upload.options.format not in DEFAULT_DELIMITERS:
        return seen_growing or not text
    delimiter, header = sample_header(text, upload)
    last_row = sample_last_row(text, delimiter)
    return last_row is None or len(last_row) < len(header)


def _decoded(sample: bytes, upload: Upload) -> str:
    return sample.decode(upload.options.encoding or "utf-8", "replace")


def was_continued(engine: sa.Engine, entry: LedgerEntry, upload: Upload) -> bool:
    """Whether more of a dropped file has arrived since it was taken: in the file itself, or under its name."""
    if entry.request.dropped_in is None:
        return False
    folder = load_settings().upload_dir / entry.request.dropped_in
    claimed = (folder / TAKEN / entry.id).glob("*") if isinstance(folder, Path) else ()
    if any(each.stat().st_size != upload.path.stat().st_size for each in claimed):
        return True
    for opened in _later_files(engine, entry):
        with suppress(FileNotFoundError, IsADirectoryError), opened as file:
            if _continues(file, upload):
                return True
    return False


def _later_files(engine: sa.Engine, entry: LedgerEntry) -> Iterator[AbstractContextManager[BinaryIO]]:
    """Yields the files that were dropped under the same name since, whether or not they have been taken."""
    dropped_in, name = entry.request.dropped_in or "", entry.request.file_name or ""
    folder, paths = load_settings().upload_dir / dropped_in, []
    if isinstance(folder, ObjectPath):
        yield from (open_object(each) for each in list_folder(folder)[1] if each.path.name == name)
    else:
        paths.append(folder / name)

    def taken(connection: sa.Connection) -> list[ImportFolder]:
        later = later_entries(connection, entry, refused_too=True)
        same_name = (each for each in later if (each.request.dropped_in, each.request.file_name) == (dropped_in, name))
        return [ImportFolder(each.id) for each in same_name]

    for path in paths + [each.fetch(each.upload) for each in with_retry(engine, taken)]:
        if path.is_file() and not path.is_symlink():
            with suppress(FileNotFoundError):
                yield path.open("rb")


def _continues(file: BinaryIO, upload: Upload) -> bool:
    """Whether a file is the rest of the upload, with no header, or the same bytes with more after them."""
    has_header = upload.options.header_row != 0 and upload.options.format in DEFAULT_DELIMITERS
    if has_header and not is_packed(upload.path):
        _, header = sample_header(_decoded(file.read(SAMPLE_BYTES), upload), upload)
        if not upload.count_known_headers(header):
            return True
        file.seek(0)
    with upload.path.open("rb") as own:
        blocks = iter(partial(own.read, MEGABYTE), b"")
        return all(file.read(len(block)) == block for block in blocks) and file.read(1) != b""
