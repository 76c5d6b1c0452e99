"""Reads the base of an edited export, from its column or its hidden sheet."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Self

from hery_pipelines.codecs.damage import digits_kept, is_damaged, saved_number
from hery_pipelines.formats.base import BASE_COLUMN, BASE_SHEET, Cell, FileRefusal, Format, ProtectedText, Upload
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Fault, Faults
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.export_base import ExportBase
from hery_pipelines.importing.parse.table import Table
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.merge_base.digests import Digester, cell_digest, field_tag, merge_key
from hery_pipelines.merge_base.tokens import Token
from hery_pipelines.remedies import Remedy
from hery_pipelines.resource import Resource, mapping_of
from hery_pipelines.storage.chunking import chunks

_DAMAGED_CELL = Fault(
    None,
    "invalid",
    f"This row's {BASE_COLUMN} is damaged, so it cannot be merged with what has changed since. {Remedy.DROP_BASE}",
    None,
    Remedy.DROP_BASE.option,
)
TOKENS_AT_ONCE = 10


def base_cells(file_format: Format, upload: Upload) -> Iterator[str]:
    """Yields the texts on a workbook's hidden sheet."""
    options = upload.options.model_copy(update={"sheet": BASE_SHEET})
    with closing(file_format.read(replace(upload, options=options, warnings=[]))) as rows:
        yield from (text for row in rows for text in map(cell_text, row) if text not in ("", BASE_COLUMN))


class BaseReader:
    def __init__(self, context: StageContext, mapping: TableMapping, table: Table) -> None:
        digester = context.read(partial(Digester.read, mapping=mapping, scope=context.scope))
        self.base, self._table = ExportBase(digester, context.workspace.scratch), table
        self._levels = [(mapping, "")]
        self._levels += [(mapping.children.mapping, mapping.children.prefix)] if mapping.children else []

    @classmethod
    def of(cls, context: StageContext, table: Table) -> Self | None:
        """Returns a reader if the file has a base that this import is to use."""
        mapping = mapping_of(context.declaration) if isinstance(context.declaration, Resource) else None
        has_base = table.upload.has_base_sheet or table.header.base_position is not None
        is_wanted = context.options.on_conflict != "overwrite"
        return cls(context, mapping, table) if mapping and mapping.key and has_base and is_wanted else None

    def read_sheet(self) -> None:
        if not self._table.upload.has_base_sheet:
            return
        self.base.is_whole, found, expected = self._table.header.base_position is None, 0, 0
        for texts in chunks(base_cells(self._table.format, self._table.upload), TOKENS_AT_ONCE):
            tokens = [token for token in map(Token.from_text, texts) if token]
            found = found + self.base.add(tokens)
            expected = tokens[0].rows if len(tokens) == len(texts) else -1
            if expected < 0:
                break
        if expected < 0 or (found != expected and not self.base.is_foreign):
            cause = (
                f'The hidden sheet "{BASE_SHEET}" is damaged, so the file cannot be merged with what has changed since.'
            )
            raise FileRefusal.with_remedy(cause, Remedy.DROP_BASE)

    def read_column(self, columns: list[Sequence[Cell]]) -> Faults:
        """Reads some rows' tokens, restores the keys that a spreadsheet has changed, and returns any damage."""
        if (position := self._table.header.base_position) is None:
            return {}
        texts = (cell_text(cell).strip() for cell in columns[position])
        tokens = {n: Token.from_text(text) for n, text in enumerate(texts) if text}
        self.base.add(filter(None, tokens.values()))
        for n, token in tokens.items():
            if token and token.key and token.origin == self.base.digester.origin:
                self._restore_key(columns, n, token)
        return {n: [_DAMAGED_CELL] for n, token in tokens.items() if token is None}

    def _restore_key(self, columns: list[Sequence[Cell]], n: int, token: Token) -> None:
        names = [prefix + each.name for mapping, prefix in self._levels for each in merge_key(mapping)]
        for name, exported in zip(names, token.key, strict=False):
            for index in self._table.header.columns.get(name, [])[:1]:
                text = cell_text(cell := columns[index][n]).strip()
                if isinstance(cell, ProtectedText) or not is_damaged(text, exported):
                    continue
                # 4.47701E+11 is what many keys look like, and the token may have been copied from another row.
                if saved_number(text) == saved_number(exported) or self._resembles(columns, n, token):
                    columns[index] = (*columns[index][:n], ProtectedText(exported), *columns[index][n + 1 :])

    def _resembles(self, columns: list[Sequence[Cell]], n: int, token: Token) -> bool:
        """Whether most of a row's filled text cells are still those that its token was made for."""
        same, digests = [], self.base.digester.of_cells
        layouts, entries = (token.layout.own, token.layout.children or ()), next(token.layout.split(token.entries), ())
        for (mapping, prefix), tags, entry in zip(self._levels, layouts, entries, strict=False):
            for each in (each for each in mapping.stored_fields if each.codec.is_text and field_tag(each) in tags):
                for index in self._table.header.columns.get(prefix + each.name, [])[:1]:
                    if (cell := columns[index][n]) and not digits_kept(cell):
                        same.append(digests([cell]) == [cell_digest(entry, tags.index(field_tag(each)))])
        return 2 * sum(same) >= len(same) > 0
