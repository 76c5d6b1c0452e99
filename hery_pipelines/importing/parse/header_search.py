"""Finds the header among a file's first rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, pairwise, zip_longest
from typing import NamedTuple

from hery_pipelines.formats.base import ERRORS_COLUMN, Cell, FileRefusal, Upload
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.parse.headers import LONGEST_HEADER, HeaderRules
from hery_pipelines.importing.parse.row_checks import is_blank
from hery_pipelines.remedies import Remedy
from hery_pipelines.storage.chunking import BATCH_BYTES, row_size

SEARCHED_ROWS = 100
NumberedRow = tuple[int, Sequence[Cell]]
_LIKE_DATA = re.compile(r"[^\w]*[0-9][0-9\W]*|[^@\s]+@[^@\s]+")
"""Matches a number, a date or an e-mail address."""


class HeaderPlace(NamedTuple):
    top: int
    bottom: int
    """The header's first and last sheet row, or 0 if there is no header."""
    titles: list[str]


def first_rows(source: Iterator[Sequence[Cell]], header_row: int | None) -> Iterator[NumberedRow]:
    """Yields the rows that may be the header, and some below them, with their numbers."""
    numbered = ((number, row) for number, row in enumerate(source, 1) if not is_blank(row))
    candidates = dropwhile(lambda each: each[0] < (header_row or 0) - 1, numbered)
    size = 0
    for each in islice(candidates, SEARCHED_ROWS):
        yield each
        if (size := size + row_size(each[1])) > BATCH_BYTES:
            break


def locate_header(rules: HeaderRules, rows: Sequence[NumberedRow], upload: Upload) -> HeaderPlace:
    stated, numbers = upload.options.header_row, [number for number, _ in rows]
    if numbers[0] == 1 and ERRORS_COLUMN in _titles(rows[0][1]):  # A file of rejected rows always has its header there.
        return HeaderPlace(1, 1, _titles(rows[0][1]))
    if stated == 0:
        return HeaderPlace(0, 0, [""] * max(len(_titles(row)) for _, row in rows))
    if stated is not None and stated not in numbers:
        raise FileRefusal.with_remedy(f"Row {stated} is blank, so it cannot be the header.", Remedy.SET_HEADER_ROW)
    index = _best_row(rules, rows) if stated is None else numbers.index(stated)
    if stated is None and not rules.count_known(rows[index][1]) and any(rules.by_position().values()):
        raise FileRefusal.with_remedy(
            "No header is known, so the first row may be one, or data.", Remedy.SET_HEADER_ROW
        )
    for upper, lower in pairwise(rows[max(index - 1, 0) : index + 2]):
        if titles := _merged_titles(rules, upper, lower, upload):
            return HeaderPlace(upper[0], lower[0], titles)
    return HeaderPlace(numbers[index], numbers[index], _titles(rows[index][1]))


def _titles(row: Sequence[Cell]) -> list[str]:
    titles = [cell_text(cell).strip() for cell in row]
    while titles and not titles[-1]:
        titles.pop()
    return titles


def _best_row(rules: HeaderRules, rows: Sequence[NumberedRow]) -> int:
    """Returns the index of the first row that fits the data below it, unless the known headers show another."""
    texts = [list(filter(None, _titles(row))) for _, row in rows]
    known, widths = [rules.count_known(row) for _, row in rows], list(map(len, texts))

    def follows_blank(n: int) -> bool:
        return 0 < n < len(rows) and rows[n][0] > rows[n - 1][0] + 1

    def fits(n: int) -> bool:
        end = next(filter(follows_blank, range(n + 1, len(rows))), None)
        is_preamble = end is not None and widths[end] > max(widths[n:end])
        is_text = known[n] > 1 or not any(_LIKE_DATA.fullmatch(text[:LONGEST_HEADER]) for text in texts[n])
        return is_text and widths[n] * 2 > max(widths) and not is_preamble

    best = known.index(max(known))
    wide = (n for n, width in enumerate(widths) if width * 2 > max(widths))
    first = next(filter(fits, range(len(rows))), best if known[best] else next(wide))
    if best <= first:
        return best if known[best] * 2 > widths[best] or (known[best] > 1 and known[best] > known[first]) else first
    # A cell of a data row may spell a field's name. Several, in a row that stands out from those above, do not.
    stands_out = known[best] == widths[best] or widths[best] > widths[first] or follows_blank(best)
    if max(widths) == 1:
        return best if not known[first] and (best == 1 or follows_blank(best)) else first
    return best if stands_out and known[best] >= 2 * max(known[first], 1) else first


def _merged_titles(rules: HeaderRules, upper: NumberedRow, lower: NumberedRow, upload: Upload) -> list[str] | None:
    """Returns the titles of a header that is merged over these two rows, or None if they are not."""
    pairs = list(zip_longest(_titles(upper[1]), _titles(lower[1]), fillvalue=""))
    # Finding the merged cells is slow, so it is done only where the two rows fill each other's gaps.
    if lower[0] != upper[0] + 1 or not any(a and not b for a, b in pairs) or not any(b and not a for a, b in pairs):
        return None
    areas = [area for area in upload.merged_areas() if area.top == upper[0]]
    if not any(area.bottom == lower[0] for area in areas):
        return None
    titles, repeats = [], Counter(title for _, title in pairs)
    for position, (above, title) in enumerate(pairs):
        group = next((pairs[area.left][0] for area in areas if area.left <= position <= area.right), above)
        both = f"{group} {title}".strip()
        titles.append(both if not title or repeats[title] > 1 or rules.field_of(both) else title)
    return titles
