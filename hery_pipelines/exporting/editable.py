"""Adds to an export the base against which it is merged when it is imported again."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, groupby, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

from hery_pipelines.codecs.damage import is_at_risk
from hery_pipelines.errors import OptionsError
from hery_pipelines.formats.base import BASE_COLUMN, Format, Heading, Sheet
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.formats.xlsx import XLSX
from hery_pipelines.mapping.fields import StoredField
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.merge_base.digests import Digester, field_tag, merge_key, sum_of, with_children
from hery_pipelines.merge_base.tokens import MAX_ENTRY_BYTES, Layout, Token
from hery_pipelines.messages import listed
from hery_pipelines.resource import ExportSource, Resource, mapping_of
from hery_pipelines.storage.chunking import chunks, row_chunks
from hery_pipelines.storage.spool import Spool

CHUNK_ROWS = 2000


def is_editable(source: ExportSource, fields: Sequence[StoredField], wanted: bool | None, file_format: Format) -> bool:
    """Decides whether an export gets a base. Raises if it is asked for one that it cannot have."""
    mapping = mapping_of(source) if isinstance(source, Resource) else None
    if mapping is None or not mapping.key:
        cause = "only a resource with a key is merged"
    elif missing := [each.heading for each in _keys(mapping, fields) if each not in fields]:
        cause = f"columns lacks {listed(missing)}, by which its rows are matched"
    else:
        return file_format is XLSX if wanted is None else wanted
    if wanted:
        raise OptionsError(f"editable cannot be used: {cause}.", "editable")
    return False


def can_be_edited(resource: Resource) -> bool:
    """Whether an export of all of a resource's usual columns can be merged."""
    return is_editable(resource, [each for each in mapping_of(resource).exported_fields if not each.secret], None, XLSX)


def _keys(mapping: TableMapping, fields: Sequence[StoredField]) -> list[StoredField]:
    if mapping.children and mapping.of_children(fields):
        return merge_key(mapping) + merge_key(mapping.children.mapping)
    return merge_key(mapping)


@contextmanager
def with_base(
    sheet: Sheet, mapping: TableMapping, fields: Sequence[StoredField], digester: Digester, file_format: Format
) -> Iterator[Sheet]:
    """Yields the sheet with its base: on a hidden sheet in a workbook, and otherwise in a further column."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def spool(name: str) -> Spool[Any]:
            made = Spool[Any](Path(folder, name))
            stack.callback(made.discard)
            return made

        base = _Base(mapping, fields, digester, spool("entries"))
        if file_format is XLSX:
            yield replace(sheet, rows=chain.from_iterable(base.note(sheet.rows)), base=base.in_blocks())
        else:
            headings = [*sheet.headings, Heading(BASE_COLUMN, "text")]
            yield replace(sheet, headings=headings, rows=base.in_column(sheet.rows, spool("rows")))


class _Base:
    """Notes the entry of each row that is exported. Tokens can be made once all rows are known."""

    def __init__(
        self, mapping: TableMapping, fields: Sequence[StoredField], digester: Digester, entries: Spool[Any]
    ) -> None:
        self._digester, self._entries, self._fields, self._rows = digester, entries, fields, 0
        self._key, of_children = _keys(mapping, fields), mapping.of_children(fields)
        own = [each for each in fields if each not in of_children]
        levels = [own, of_children] if of_children else [own]
        self._levels = [
            ([each for each in self._key if each in level], [each for each in level if each not in self._key])
            for level in levels
        ]
        """The key and the other fields of the resource, and then of its children."""
        self._layout = Layout(*(tuple(map(field_tag, others)) for _, others in self._levels))

    def note(self, rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
        """Notes the entry of each row, and passes the rows on in chunks."""
        for chunk in row_chunks(rows, CHUNK_ROWS):
            columns = dict(zip(self._fields, zip(*chunk, strict=True), strict=True))
            entries = [
                self._digester.entries([columns[each] for each in key], (columns[each] for each in others))
                for key, others in self._levels
            ]
            for key, _ in self._levels[1:]:
                parts = zip(entries[1], *(columns[each] for each in key), strict=True)
                entries[1] = [b"" if set(cells) == {None} else entry for entry, *cells in parts]
            self._entries.append(entries)
            self._rows += len(chunk)
            yield chunk

    def _records(self) -> Iterator[tuple[bytes, list[bytes]]]:
        """Yields the entry of each record, and the child's entry of each of its rows."""
        if self._layout.children is None:
            return zip(chain.from_iterable(own for (own,) in self._entries), repeat([b""]))
        rows = chain.from_iterable(zip(*each, strict=True) for each in self._entries)
        records = ((own, [child for _, child in group]) for own, group in groupby(rows, itemgetter(0)))
        return ((with_children(own, filter(None, children)), children) for own, children in records)

    def _row_entries(self) -> Iterator[bytes]:
        none = bytes(self._layout.child_size)
        return (own + (child or none) for own, children in self._records() for child in children)

    def _token(self) -> Token:
        total = sum_of(own for own, _ in self._records())
        return Token(self._digester.origin, total, self._rows, self._layout, b"")

    def in_blocks(self) -> Iterator[str]:
        token = self._token()
        size = MAX_ENTRY_BYTES // (self._layout.own_size + self._layout.child_size)
        for entries in chunks(self._row_entries(), size or 1) if self._rows else [[]]:
            yield token._replace(entries=b"".join(entries)).to_text()

    def in_column(self, rows: Iterable[Sequence[Any]], spool: Spool[Any]) -> Iterator[Sequence[Any]]:
        for chunk in self.note(rows):
            spool.append(chunk)
        token, indexes = self._token(), list(map(self._fields.index, self._key))
        for row, entry in zip(chain.from_iterable(spool), self._row_entries(), strict=True):
            is_fragile = any(is_at_risk(row[index], 1) for index in indexes)
            key = tuple(cell_text(row[index]) for index in indexes) if is_fragile else ()
            yield (*row, Token(*token[:4], entry, key).to_text())
