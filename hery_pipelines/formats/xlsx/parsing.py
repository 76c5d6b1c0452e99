"""Streams a workbook's XML through expat. Elements are matched by local name, whatever their namespace."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import ClassVar
from xml.parsers import expat

from hery_pipelines.formats.archive import BLOCK_SIZE, Archive, damaged, too_complex
from hery_pipelines.formats.base import FileRefusal
from hery_pipelines.formats.signatures import SAVE_AS_XLSX
from hery_pipelines.formats.xlsx.text import decode_escapes

Attributes = dict[str, str]
TRUE = ("1", "true")

# expat holds every open element, and the whole of an unfinished tag or comment, in memory.
_MAX_DEPTH = 100
_MAX_TOKEN = 16 * 1024 * 1024
# It also keeps every name of an element or an attribute that it has met.
_MAX_NAME = 200
_MAX_NAMES = 5000
_DEEPEST_PATH = 6
_MAX_METADATA_BYTES = 64 * 1024 * 1024
"""The size limit of a part that describes the workbook. Unlike rows, its content stays in memory."""

_TEXT_ELEMENTS = frozenset(("t", "v", "f"))
_SKIPPED = frozenset(("rPr", "rPh", "phoneticPr", "extLst"))

_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))
_NAMED_REFERENCES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&amp;": "&"}
_REFERENCES = _NAMED_REFERENCES | {"&#9;": "\t", "&#10;": "\n", "&#13;": "\r", "&#xA;": "\n", "&#xD;": "\r"}
_REFERENCE = re.compile("|".join(_REFERENCES))
_OTHER_REFERENCE = re.compile(f"&(?!{'|'.join(reference[1:] for reference in _REFERENCES)})")


class _Parser:
    """Wraps expat. It refuses document types, and so entities, and turns every error into a `FileRefusal`."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self.expat = expat.ParserCreate(intern=self._names)
        self.expat.buffer_text = True
        self.expat.StartDoctypeDeclHandler = _refuse_doctype
        self.bytes_fed = 0
        self._bytes_parsed = 0

    def feed(self, data: bytes, *, last: bool = False) -> None:
        self.bytes_fed += len(data)
        try:
            self.expat.Parse(data, last)
        except (expat.ExpatError, LookupError, ValueError):  # The last two are for an encoding that it lacks.
            raise damaged() from None
        self._bytes_parsed = max(self._bytes_parsed, self.expat.CurrentByteIndex)
        if self.bytes_fed - self._bytes_parsed > _MAX_TOKEN:
            raise damaged()
        if len(self._names) > _MAX_NAMES or max(map(len, self._names), default=0) > _MAX_NAME:
            raise damaged()


def _refuse_doctype(*_: object) -> None:
    raise FileRefusal(f"The workbook holds a DOCTYPE declaration, which no spreadsheet program writes. {SAVE_AS_XLSX}")


def refuse_doctypes(archive: Archive) -> None:
    """Refuses a workbook that has a DOCTYPE at the start of any XML part, even of one that is never parsed."""
    for name in archive:
        if name.endswith((".xml", ".rels")):
            with closing(archive.blocks(name, 4096)) as blocks, suppress(expat.ExpatError, LookupError, ValueError):
                _Parser().expat.Parse(next(blocks, b""))


def elements(archive: Archive, part: str) -> Iterator[tuple[str, Attributes]]:
    return elements_in(archive.blocks(part))


def elements_in(blocks: Iterable[bytes]) -> Iterator[tuple[str, Attributes]]:
    """Yields each element's path, such as workbook/sheets/sheet, and its attributes."""
    path: list[str] = []
    found: list[tuple[str, Attributes]] = []

    def start(name: str, attributes: Attributes) -> None:
        path.append(name.rpartition(":")[2])
        if len(path) > _MAX_DEPTH or len(name) > _MAX_NAME:
            raise damaged()
        if len(path) <= _DEEPEST_PATH:
            # The content of a Fallback is meant for readers that know no extensions.
            found.append(("/".join(path).replace("/AlternateContent/Fallback/", "/"), attributes))

    parser = _Parser()
    parser.expat.StartElementHandler = start
    parser.expat.EndElementHandler = lambda _: path.pop()
    for block in blocks:
        parser.feed(block)
        if parser.bytes_fed > _MAX_METADATA_BYTES:
            raise too_complex()
        yield from found
        found.clear()
    parser.feed(b"", last=True)
    yield from found


def expand_references(text: str) -> str:
    """Replaces references such as &amp; in text from a piece that was given to `RecordParser.parse_fast`."""
    return _REFERENCE.sub(lambda match: _REFERENCES[match[0]], text)


class RecordParser(ABC):
    """Parses a part that is mostly one long sequence of records, such as rows, a piece at a time.

    A piece goes to `parse_fast` only when expat has just read a record's end tag, in UTF-8, and has nothing buffered.
    `parse_fast` accepts only a piece of whole records. Skipping those does not change expat's state, so expat can
    continue at any piece.
    """

    record: ClassVar[str]
    children: ClassVar[Mapping[str, tuple[str, ...]]]
    """The allowed children of each element, with "" for the document. Any other might hide data, and is refused."""
    lenient: ClassVar[tuple[str, ...]] = ()
    """The elements whose unknown children are skipped instead of refused."""

    def __init__(self, max_length: int) -> None:
        self.on_start: dict[str, Callable[[Attributes], None]] = {}
        self.on_end: dict[str, Callable[[], None]] = {"t": self._end_run}
        # An escape is seven characters for one. The margin keeps the bound above anything that `parse_fast` is given.
        self._max_text_length = 7 * max_length + 2 * BLOCK_SIZE
        self.text_length = 0
        """The length so far of the current cell or string. A subclass resets it when the next begins."""
        self._characters: list[str] = []
        self._runs: list[str] = []
        self._open_elements: list[str | None] = [""]
        self._record_end = -1
        self._utf8 = True
        self._parser = _Parser()

    @abstractmethod
    def parse_fast(self, piece: str) -> bool:
        """Does exactly what the handlers would do for `piece`, or does nothing and returns False.

        The piece's characters and references are known to be well-formed, and its line ends are normalised.
        """

    @abstractmethod
    def overflow(self) -> None:
        """Handles text that is certainly longer than `max_length`. That text is not kept."""

    def parse(self, blocks: Iterable[bytes]) -> Iterator[None]:
        """Parses the blocks, and yields after each piece so that the caller can collect the records."""
        parser = self._parser
        parser.expat.XmlDeclHandler = self._read_declaration
        parser.expat.StartElementHandler = self._start
        parser.expat.EndElementHandler = self._end
        parser.expat.CharacterDataHandler = self._add_characters
        end_tag = f"</{self.record}>".encode()
        between_records = False
        for piece in _pieces(blocks, end_tag):
            text = _plain_text(piece) if between_records else None
            if text is None or not self.parse_fast(text):
                parser.feed(piece)
                at_end_tag = piece.endswith(end_tag) and self._record_end == parser.bytes_fed - len(end_tag)
                between_records = self._utf8 and at_end_tag
            yield
        parser.feed(b"", last=True)
        yield

    def take_characters(self) -> str:
        text = "".join(self._characters)
        self._characters.clear()
        return text

    def take_runs(self) -> str:
        text = "".join(self._runs)
        self._runs.clear()
        return text

    def _read_declaration(self, version: str, encoding: str | None, standalone: int) -> None:
        self._utf8 = encoding is None or encoding.lower() == "utf-8"

    def _start(self, name: str, attributes: Attributes) -> None:
        if ":" in name:
            name = name.rpartition(":")[2]
        parent = self._open_elements[-1]
        if parent is not None and name in self.children.get(parent, ()):
            self._open_elements.append(name)
            if name in self.on_start:
                self.on_start[name](attributes)
        elif (parent is None or parent in self.lenient or name in _SKIPPED) and len(self._open_elements) < _MAX_DEPTH:
            self._open_elements.append(None)
        else:
            raise damaged()

    def _end(self, _: str) -> None:
        name = self._open_elements.pop()
        if name in self.on_end:
            self.on_end[name]()
        if name == self.record:
            self._record_end = self._parser.expat.CurrentByteIndex

    def _add_characters(self, characters: str) -> None:
        if self._open_elements[-1] in _TEXT_ELEMENTS:
            self.text_length += len(characters)
            if self.text_length > self._max_text_length:
                self.overflow()
            else:
                self._characters.append(characters)

    def _end_run(self) -> None:
        if self._characters:
            self._runs.append(decode_escapes(self.take_characters()))


def _pieces(blocks: Iterable[bytes], end_tag: bytes) -> Iterator[bytes]:
    """Yields the same bytes, cut after an end tag where there is one. The first piece ends with the first record."""
    rest = b""
    for index, block in enumerate(blocks):
        rest += block
        if index == 0 and end_tag in rest:
            first, _, rest = rest.partition(end_tag)
            yield first + end_tag
        cut = rest.rfind(end_tag) + len(end_tag) if end_tag in rest else len(rest)
        if cut:
            yield rest[:cut]
        rest = rest[cut:]
    yield rest


def _plain_text(piece: bytes) -> str | None:
    """Decodes a piece as an XML parser would. Returns None if it has characters or references that expat must check."""
    try:
        text = piece.decode()
    except UnicodeDecodeError:
        return None
    if len(piece.translate(None, _CONTROL_BYTES)) != len(piece) or "\ufffe" in text or "\uffff" in text:
        return None
    if ("]" in text and "]]>" in text) or ("&" in text and _OTHER_REFERENCE.search(text)):
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
