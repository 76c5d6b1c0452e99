"""Reads rows quickly if they have one of the few shapes that spreadsheet programs write. expat reads all others.

One pattern matches a whole row, with a group for each column. So a match also proves that the cells are in order
and in their own row.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

from hery_pipelines.formats.base import Cell, column_letters
from hery_pipelines.formats.xlsx.cell_reader import Converter, Converters
from hery_pipelines.formats.xlsx.parsing import TRUE, expand_references

MAX_WIDTH = 2048

# (?:…|) is used for (?:…)?, which would copy every group matched so far.
_FORMULA = (
    r'<f(?: aca="false"|)(?: t="shared"|)(?: ref="[A-Z0-9:]+"|)(?: ca="1"|)(?: si="[0-9]+"|)'
    r"(?:/>|>(?!HYPERLINK)[^<]*</f>)"
)
# Only text can be an empty result.
_CALCULATED = rf'{_FORMULA}(?=<v>[^<&\s])|(?<=t="str">){_FORMULA}'
_INLINE = r'(?<=t="inlineStr">)<is><t(?: xml:space="preserve"|)>([^<]*)</t></is>'
_CELL_ATTRIBUTES = re.compile(r'(?: s="([0-9]+)")?(?: t="([A-Za-z]+)")? ?')
_ATTRIBUTE = re.compile(r' ([A-Za-z][A-Za-z0-9:]*)="([A-Za-z0-9:. ]*)"')

PlainRow = tuple[int, bool, list[Cell]]
"""A row's number, whether it is hidden, and its cells, of which the last may be empty."""


@lru_cache(maxsize=8)
def _row_pattern(width: int, formulas: bool) -> re.Pattern[str]:
    """Compiles a row's pattern. It captures its number and attributes, then each cell's attributes, value and text."""
    value = f"(?:|{_CALCULATED})<v>([^<]*)</v>" if formulas else "<v>([^<]*)</v>"
    cells = "".join(
        rf'(?:<c r="{column_letters(index)}\1"([^<>/]*)(?:>(?:{value}|{_INLINE})</c>|/>)|)' for index in range(width)
    )
    empty_cells = r'(?:<c r="[A-Z]{1,3}\1" s="[0-9]+"/>)+'
    return re.compile(rf'<row r="([1-9][0-9]{{0,6}})"([^<>/]*)(?:>{cells}(?:|{empty_cells})</row>|/>)')


def read_plain_rows(piece: str, width: int, converters: Converters, *, formulas: bool) -> Iterator[PlainRow] | None:
    """Returns the rows of `piece`, or None unless all are valid and plain, with values in the first `width` columns."""
    pattern = _row_pattern(width, formulas)
    if not pattern.match(piece):
        return None
    parts = pattern.split(piece)
    step = pattern.groups + 1
    if any(parts[::step]):
        return None
    numbers, attributes = parts[1::step], parts[2::step]

    def of_every_cell(part: int) -> list[str]:
        """Column by column, but in one list, since a piece of a wide sheet has only a few rows."""
        return list(chain.from_iterable(parts[start::step] for start in range(3 + part, step, 3)))

    try:
        hidden = {each: _is_hidden(each) for each in set(attributes)}
        cells = _convert_cells(of_every_cell(0), of_every_cell(1), of_every_cell(2), converters, expand="&" in piece)
    except ValueError:
        return None
    rows = (cells[index :: len(numbers)] for index in range(len(numbers)))
    return zip(map(int, numbers), map(hidden.__getitem__, attributes), rows, strict=True)


def _is_hidden(attributes: str) -> bool:
    found = _ATTRIBUTE.findall(attributes)
    named = dict(found)
    if _ATTRIBUTE.sub("", attributes).strip(" ") or len(named) != len(found) or "r" in named:
        raise ValueError(attributes)
    return named.get("hidden") in TRUE


def _converter(attributes: str, converters: Converters) -> Converter:
    match = _CELL_ATTRIBUTES.fullmatch(attributes)
    if not match:
        raise ValueError(attributes)
    return converters[match[2] or "", match[1] or ""]


def _convert_cells(
    attributes: list[str], texts: list[str], inline: list[str], converters: Converters, expand: bool
) -> list[Cell]:
    """Converts cells from their parts. `expand` replaces XML references. None means that a part is absent."""
    convert = {key: _converter(key, converters) for key in set(attributes) if key is not None}
    if any(inline):
        texts = [text or other for text, other in zip(texts, inline, strict=True)]
    if expand:
        texts = [expand_references(text) if text and "&" in text else text for text in texts]
    return [convert[key](text) if text else "" for key, text in zip(attributes, texts, strict=True)]
