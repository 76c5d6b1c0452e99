"""A workbook's XML, streamed through expat. Elements are known by their local names, whatever their namespace."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import ClassVar
from xml.parsers import expat

from hery_pipelines.formats.base import FileRefusal
from hery_pipelines.formats.xlsx.archive import BLOCK_SIZE, SAVE_AS_XLSX, Archive, damaged, overgrown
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
_MAX_DESCRIPTION = 64 * 1024 * 1024
"""Of a part that describes the workbook. Unlike rows, what is taken from it stays in memory."""

_TEXT_ELEMENTS = frozenset(("t", "v", "f"))
_PASSED_OVER = frozenset(("rPr", "rPh", "phoneticPr", "extLst"))

_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))
_REFERENCES = {
    "&lt;": "<",
    "&gt;": ">",
    "&quot;": '"',
    "&apos;": "'",
    "&#9;": "\t",
    "&#10;": "\n",
    "&#13;": "\r",
    "&#xA;": "\n",
    "&#xD;": "\r",
    "&amp;": "&",
}
_REFERENCE = re.compile("|".join(_REFERENCES))
_OTHER_REFERENCE = re.compile(f"&(?!{'|'.join(reference[1:] for reference in _REFERENCES)})")


class _Parser:
    """expat, with no document types and so no entities, and with a refusal for every error."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self.expat = expat.ParserCreate(intern=self._names)
        self.expat.buffer_text = True
        self.expat.StartDoctypeDeclHandler = _refuse_doctype
        self.fed = 0
        self._parsed = 0

    def feed(self, data: bytes, *, last: bool = False) -> None:
        self.fed += len(data)
        try:
            self.expat.Parse(data, last)
        except (expat.ExpatError, LookupError, ValueError):  # The last two are for an encoding that it lacks.
            raise damaged() from None
        self._parsed = max(self._parsed, self.expat.CurrentByteIndex)
        if self.fed - self._parsed > _MAX_TOKEN:
            raise damaged()
        if len(self._names) > _MAX_NAMES or max(map(len, self._names), default=0) > _MAX_NAME:
            raise damaged()


def _refuse_doctype(*_: object) -> None:
    raise FileRefusal(f"The workbook holds a DOCTYPE declaration, which no spreadsheet program writes. {SAVE_AS_XLSX}")


def refuse_doctypes(archive: Archive) -> None:
    """Looks at the start of every XML part, also of those that are never parsed."""
    for name in archive:
        if name.endswith((".xml", ".rels")):
            with closing(archive.blocks(name, 4096)) as blocks, suppress(expat.ExpatError, LookupError, ValueError):
                _Parser().expat.Parse(next(blocks, b""))


def elements(archive: Archive, part: str) -> Iterator[tuple[str, Attributes]]:
    """Each element's path, such as workbook/sheets/sheet, and its attributes."""
    path: list[str] = []
    found: list[tuple[str, Attributes]] = []

    def start(name: str, attributes: Attributes) -> None:
        path.append(name.rpartition(":")[2])
        if len(path) > _MAX_DEPTH or len(name) > _MAX_NAME:
            raise damaged()
        if len(path) <= _DEEPEST_PATH:
            # What stands in a Fallback is meant for readers that know no extensions.
            found.append(("/".join(path).replace("/AlternateContent/Fallback/", "/"), attributes))

    parser = _Parser()
    parser.expat.StartElementHandler = start
    parser.expat.EndElementHandler = lambda _: path.pop()
    for block in archive.blocks(part):
        parser.feed(block)
        if parser.fed > _MAX_DESCRIPTION:
            raise overgrown()
        yield from found
        found.clear()
    parser.feed(b"", last=True)
    yield from found


def expand_references(text: str) -> str:
    """For text from a piece that `RecordParser.shortcut` was given."""
    return _REFERENCE.sub(lambda match: _REFERENCES[match[0]], text)


class RecordParser(ABC):
    """Parses a part that is mostly one long run of records, such as rows, a piece at a time.

    A piece is offered to `shortcut` only when expat has just read a record's end tag, in UTF-8, and holds nothing
    back. The shortcut takes a piece only if it is whole records and nothing else. Leaving those out changes nothing
    of expat's state, so expat can take over again at any piece.
    """

    record: ClassVar[str]
    children: ClassVar[Mapping[str, tuple[str, ...]]]
    """What each element may hold, with "" for the document. Anything else might hide data, and is refused."""
    lenient: ClassVar[tuple[str, ...]] = ()
    """The elements whose other children are passed over."""

    def __init__(self, max_length: int) -> None:
        self.on_start: dict[str, Callable[[Attributes], None]] = {}
        self.on_end: dict[str, Callable[[], None]] = {"t": self._end_run}
        # An escape is seven characters for one. The margin keeps the bound above anything that a shortcut is given.
        self._max_held = 7 * max_length + 2 * BLOCK_SIZE
        self.held = 0
        """The characters seen so far of one cell or string. A subclass resets it when the next begins."""
        self._characters: list[str] = []
        self._runs: list[str] = []
        self._open: list[str | None] = [""]
        self._record_end = -1
        self._utf8 = True
        self._parser = _Parser()

    @abstractmethod
    def shortcut(self, piece: str) -> bool:
        """Does just what the handlers would do for `piece`, or does nothing and returns False.

        The piece's characters and references are known to be well-formed, and its line ends are normalised.
        """

    @abstractmethod
    def overflow(self) -> None:
        """Called in place of holding text that is surely longer than `max_length`."""

    def parse(self, blocks: Iterable[bytes]) -> Iterator[None]:
        """Pauses after each piece, for the caller to collect the records."""
        parser = self._parser
        parser.expat.XmlDeclHandler = self._declare
        parser.expat.StartElementHandler = self._start
        parser.expat.EndElementHandler = self._end
        parser.expat.CharacterDataHandler = self._hold
        end_tag = f"</{self.record}>".encode()
        between_records = False
        for piece in _pieces(blocks, end_tag):
            text = _plain_text(piece) if between_records else None
            if text is None or not self.shortcut(text):
                parser.feed(piece)
                at_end_tag = piece.endswith(end_tag) and self._record_end == parser.fed - len(end_tag)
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

    def _declare(self, version: str, encoding: str | None, standalone: int) -> None:
        self._utf8 = encoding is None or encoding.lower() == "utf-8"

    def _start(self, name: str, attributes: Attributes) -> None:
        if ":" in name:
            name = name.rpartition(":")[2]
        parent = self._open[-1]
        if parent is not None and name in self.children.get(parent, ()):
            self._open.append(name)
            if name in self.on_start:
                self.on_start[name](attributes)
        elif (parent is None or parent in self.lenient or name in _PASSED_OVER) and len(self._open) < _MAX_DEPTH:
            self._open.append(None)
        else:
            raise damaged()

    def _end(self, _: str) -> None:
        name = self._open.pop()
        if name in self.on_end:
            self.on_end[name]()
        if name == self.record:
            self._record_end = self._parser.expat.CurrentByteIndex

    def _hold(self, characters: str) -> None:
        if self._open[-1] in _TEXT_ELEMENTS:
            self.held += len(characters)
            if self.held > self._max_held:
                self.overflow()
            else:
                self._characters.append(characters)

    def _end_run(self) -> None:
        if self._characters:
            self._runs.append(decode_escapes(self.take_characters()))


def _pieces(blocks: Iterable[bytes], end_tag: bytes) -> Iterator[bytes]:
    """The same bytes, cut after an end tag where there is one. The first piece ends with the first record."""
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
    """The piece as XML sees it, or None if it has characters or references that are expat's to judge."""
    try:
        text = piece.decode()
    except UnicodeDecodeError:
        return None
    if len(piece.translate(None, _CONTROL_BYTES)) != len(piece) or "\ufffe" in text or "\uffff" in text:
        return None
    if ("]" in text and "]]>" in text) or ("&" in text and _OTHER_REFERENCE.search(text)):
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
