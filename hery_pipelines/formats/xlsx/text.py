"""Encodes and decodes a workbook's text: XML, with _xHHHH_ for the characters that XML cannot hold."""

import re

_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_UNWRITABLE = r"\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff"
# An underscore that would start an escape is escaped itself. The next character's escape may supply the closing
# underscore, and LibreOffice takes fewer than four digits for an escape too.
_SPECIAL = re.compile(rf"[&<>{_UNWRITABLE}]|_(?=[xX][0-9A-Fa-f]{{1,4}}[_{_UNWRITABLE}])")
_MAYBE_SPECIAL = re.compile(rf"[&<>_{_UNWRITABLE}]")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def decode_escapes(text: str) -> str:
    """Replaces each _xHHHH_ by its character. Half of a surrogate pair stays as it is."""
    if "_x" not in text:
        return text
    text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def element_text(text: str) -> str:
    if not _MAYBE_SPECIAL.search(text):
        return text
    return _SPECIAL.sub(lambda match: _ENTITIES.get(match[0]) or f"_x{ord(match[0]):04X}_", text)


def attribute_text(text: str) -> str:
    return element_text(text).replace('"', "&quot;").replace("\n", "&#10;").replace("\t", "&#9;")


def excel_length(text: str) -> int:
    """Returns the length in UTF-16 units, which Excel's limits count. An emoji counts twice."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def shorten(text: str, limit: int) -> str:
    return text.encode("utf-16-le", "surrogatepass")[: 2 * limit].decode("utf-16-le", "ignore")
