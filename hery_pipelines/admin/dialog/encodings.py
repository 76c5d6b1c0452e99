"""Finds the encodings that a file may have, each with words from it by which a person can choose."""

import codecs
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO

from hery_pipelines.settings import MEGABYTE

ENCODINGS = ("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1257", "mac_roman")
_ASCII = bytes(range(128))
_NO_LETTER = re.compile(rb"[^A-Za-z\x80-\xff]")


def likely_encodings(file: BinaryIO) -> dict[str, str]:
    """Returns the encodings that read the file, and read it differently. No two have the same sample."""
    if (block := file.read(MEGABYTE)).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in block[:100]:
        return {"utf-16": ""}
    words: dict[int, bytes] = {}
    while block:
        for byte in dict.fromkeys(block.translate(None, _ASCII + bytes(words))):
            start = block.index(byte)
            before, after = block[max(start - 12, 0) : start][::-1], block[start + 1 : start + 13]
            words[byte] = _letters(before)[::-1] + bytes([byte]) + _letters(after)
        block = file.read(MEGABYTE)
    readings: dict[str, str] = {}
    for encoding in ENCODINGS:
        with suppress(UnicodeError):
            readings.setdefault(bytes(words).decode(encoding), encoding)
    encodings = readings.values()
    sample: list[bytes] = []
    for word in words.values():
        if not sample or _count_distinct([*sample, word], encodings) > _count_distinct(sample, encodings):
            sample.append(word)
    return {encoding: b", ".join(sample).decode(encoding) for encoding in encodings}


def _letters(text: bytes) -> bytes:
    return _NO_LETTER.split(text)[0]


def _count_distinct(words: list[bytes], encodings: Iterable[str]) -> int:
    return len({b" ".join(words).decode(encoding) for encoding in encodings})
