"""Finds the options that would fix a file's errors, so that the dialog can show buttons for them."""

import codecs
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hery_pipelines.outcome import RowError
from hery_pipelines.settings import MEGABYTE

ENCODINGS = ("cp1252", "cp1250", "cp1251", "mac_roman")

_ACCENTED = re.compile(rb"[A-Za-z ]{0,12}[\x80-\xff][A-Za-z \x80-\xff]{0,20}")


def errors_by_option(errors: Iterable[RowError]) -> dict[str, RowError]:
    """Returns, for each option that the user should set, the first error that needs it."""
    questions: dict[str, RowError] = {}
    for error in errors:
        if error.option == "encoding" or (error.option and error.code == "ambiguous_value"):
            questions.setdefault(error.option, error)
    return questions


def likely_encodings(path: Path) -> dict[str, str]:
    """Returns the encodings that can decode the file, each with sample text by which the user can choose."""
    with path.open("rb") as file:
        block = file.read(MEGABYTE)
        if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in block[:100]:
            return {"utf-16": ""}
        while block and block.isascii():
            block = file.read(MEGABYTE)
    words, samples = _ACCENTED.search(block), {}
    for encoding in ENCODINGS:
        with suppress(UnicodeError):
            block.decode(encoding)
            samples[encoding] = words[0].decode(encoding).strip() if words else ""
    return samples
