"""Tells what a file is by its first bytes, so that a refusal can say how to import it."""

import re
import struct
import zlib
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal
from zipfile import BadZipFile, ZipFile

from hery_pipelines.formats.base import FileRefusal
from hery_pipelines.remedies import Remedy, option_of
from hery_pipelines.settings import MEGABYTE

Kind = Literal["text", "markup", "xlsx", "xls", "ods", "zip", "gzip", "protected", "binary", "empty"]

PASSWORD = "The workbook is protected with a password. Open it, remove the password and save it again."
SAVE_AS_XLSX = "Open it in Excel or LibreOffice and save it as an Excel Workbook (.xlsx)."
# zipfile has no one exception for a broken archive. A wrong offset, for one, is an OSError from seek.
ZIP_ERRORS = (BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)
_ZIP, _GZIP, _COMPOUND_FILE = b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0"
_DOCUMENTS = (b"%PDF", b"\x89PNG", b"\xff\xd8\xff")
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")
_MARKUP = re.compile(r"\s*(?:<(?:\?xml|!doctype|html|table|meta|head|style)\b|MIME-Version)", re.IGNORECASE)
_DESCRIPTIONS: dict[Kind, tuple[str, str]] = {
    "text": ("plain text, such as CSV", Remedy.READ_AS_CSV),
    "xlsx": ("an Excel workbook", Remedy.READ_AS_XLSX),
    "xls": ("an Excel 97-2003 workbook", Remedy.READ_AS_XLS),
    "ods": ("an OpenDocument spreadsheet", Remedy.READ_AS_ODS),
    "markup": ("a web page (HTML) or XML", SAVE_AS_XLSX),
    "zip": ("a zip archive inside another", "Unpack it first."),
    "gzip": ("compressed twice", "Unpack it first."),
    "binary": ("a document, a picture or other binary data", "Save the table itself as CSV or XLSX."),
}


def kind_of(path: Path) -> Kind:
    with path.open("rb") as file:
        start = file.read(1024)
        if start.startswith(_ZIP):
            return _kind_of_zip(file)
        if start.startswith(_COMPOUND_FILE):
            # An encrypted workbook is a compound file too. Stream names are aligned, so none spans two blocks.
            file.seek(0)
            blocks = iter(partial(file.read, MEGABYTE), b"")
            return "protected" if any(_ENCRYPTED_STREAM in block for block in blocks) else "xls"
    if not start:
        return "empty"
    if start.startswith(_GZIP):
        return "gzip"
    if start.startswith(_DOCUMENTS):
        return "binary"
    return "markup" if _MARKUP.match(start.decode("ascii", "ignore").replace("\0", "")) else "text"


def _kind_of_zip(file: BinaryIO) -> Kind:
    try:
        with ZipFile(file) as archive:
            names = [name.replace("\\", "/").lstrip("/").lower() for name in archive.namelist()]
    except ZIP_ERRORS:
        return "zip"
    if "content.xml" in names and "mimetype" in names:
        return "ods"
    return "xlsx" if any(name.startswith(("xl/", "_rels/")) for name in names) else "zip"


def require_kind(path: Path, wanted: Kind) -> None:
    """Refuses a file of another kind, and says what it is."""
    found = kind_of(path)
    if found == wanted or (found, wanted) in (("empty", "text"), ("zip", "xlsx"), ("zip", "ods")):
        return  # The reader says what is wrong with it.
    if found == "protected":
        raise FileRefusal(PASSWORD)
    if found == "empty":
        raise FileRefusal("The file is empty. Save the workbook again and send the new copy.")
    description, remedy = _DESCRIPTIONS[found]
    expected = "text" if wanted == "text" else f"an .{wanted} workbook"
    raise FileRefusal(f"This file is not {expected} but {description}. {remedy}", option=option_of(remedy))
