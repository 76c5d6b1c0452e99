"""Finds the options that would settle a file's errors, for which the dialog shows buttons."""

import codecs
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hery_pipelines.outcome import RowError
from hery_pipelines.settings import MEGABYTE

ENCODINGS = ("cp1252", "cp1250", "cp1251", "mac_roman")

_ACCENTED = re.compile(rb"[A-Za-z ]{0,12}[\x80-\xff][A-Za-z \x80-\xff]{0,20}")


def doubts_in(errors: Iterable[RowError]) -> dict[str, RowError]:
    """For each option that is called for, the first error that calls for it."""
    doubts: dict[str, RowError] = {}
    for error in errors:
        if error.option == "encoding" or (error.option and error.code == "ambiguous_value"):
            doubts.setdefault(error.option, error)
    return doubts


def likely_encodings(path: Path) -> dict[str, str]:
    """Each with some of the file's words as it reads them, by which their owner can tell the right one."""
    with path.open("rb") as file:
        block = file.read(MEGABYTE)
        if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in block[:100]:
            return {"utf-16": ""}
        while block and block.isascii():
            block = file.read(MEGABYTE)
    words, readings = _ACCENTED.search(block), {}
    for encoding in ENCODINGS:
        with suppress(UnicodeError):
            block.decode(encoding)
            readings[encoding] = words[0].decode(encoding).strip() if words else ""
    return readings
