"""Finds a file's header row, and matches its columns to the fields."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice

from hery_pipelines.errors import OptionsError
from hery_pipelines.formats.base import Cell, FileRefusal, column_letters
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.parse.row_checks import check_size, is_blank
from hery_pipelines.mapping.fields import ERRORS_COLUMN, Field, header_key
from hery_pipelines.messages import listed, quoted, suggestion
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import RowError
from hery_pipelines.remedies import Remedy, option_of
from hery_pipelines.resource import Importable, Resource, fields_of, mapping_of
from hery_pipelines.settings import Settings

SEARCHED_ROWS = 100
LONGEST_HEADER = 500
EVERY_UNKNOWN = "*"


@dataclass
class Header:
    """The field that each column of a file belongs to."""

    titles: list[str]
    """The header's cells, up to the last that is not empty."""
    positions: dict[str, int] = field(default_factory=dict)
    untitled: list[int] = field(default_factory=list)
    """The columns that have no header, and so must be empty."""
    errors_position: int | None = None
    errors: list[RowError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class HeaderRules:
    """The headers that a declaration accepts under one import's options."""

    def __init__(self, name: str, fields: Mapping[str, Field], required: Collection[str], options: ImportOptions):
        self._name, self._fields, self._required = name, fields, required
        self._ignored = {header_key(title) for title in options.ignore_columns or ()}
        # An alias that two fields share names neither; a field's own heading outranks any alias.
        owners: dict[str, set[str]] = {}
        for each in fields.values():
            for alias in each.aliases:
                owners.setdefault(header_key(alias), set()).add(each.name)
        self._known = {key: names.pop() for key, names in owners.items() if len(names) == 1}
        self._known |= {header_key(each.heading): each.name for each in fields.values()}
        mapped = {header_key(title): self._target(name) for title, name in (options.column_map or {}).items()}
        self._known = {key: name for key, name in self._known.items() if key not in self._ignored} | mapped

    def _target(self, name: str) -> str:
        if name not in self._fields and header_key(name) not in self._known:
            headings = [each.heading for each in self._fields.values()]
            raise OptionsError(
                f'column_map names "{name}", which is not a field of {self._name}.{suggestion(name, headings)} '
                f"The fields are {listed(headings, most=50)}."
            )
        return name if name in self._fields else self._known[header_key(name)]

    def field_of(self, title: str) -> str | None:
        return self._known.get(_key(title))

    def ignores(self, title: str) -> bool:
        key = _key(title)
        return key not in self._known and (key == ERRORS_COLUMN or not self._ignored.isdisjoint((key, EVERY_UNKNOWN)))

    def requires(self, name: str) -> bool:
        return name in self._required

    def count_known(self, row: Sequence[Cell]) -> int:
        texts = (text for text in map(cell_text, row) if 0 < len(text) <= LONGEST_HEADER)
        return len({self._known.get(header_key(text)) for text in texts} - {None})

    def find(self, rows: Sequence[Sequence[Cell]]) -> int:
        """Returns the index of the header among a file's first rows that are not blank."""
        counts = [self.count_known(row) for row in rows]
        best = counts.index(max(counts))
        if not counts[best]:
            return 0
        # A header with a typo is preferred to a perfect one further down, or the rows between would be lost.
        widths = [sum(1 for cell in row if cell_text(cell).strip()) for row in rows]
        return next(n for n, count in enumerate(counts) if count * 2 > counts[best] and widths[n] >= counts[best])

    def match(self, row: Sequence[Cell]) -> Header:
        header = Header([cell_text(cell).strip() for cell in row])
        while header.titles and not header.titles[-1]:
            header.titles.pop()
        unknown = []
        for position, title in enumerate(header.titles):
            key = _key(title)
            name = self._known.get(key)
            if name in header.positions:
                header.errors.append(self._duplicate_error(header, name, position))
            elif name is not None:
                header.positions[name] = position
            elif key == ERRORS_COLUMN:
                header.errors_position = position
            elif not key and EVERY_UNKNOWN not in self._ignored:
                header.untitled.append(position)
            elif key and key not in self._ignored:
                unknown.append(title)

        absent = [each for each in self._fields.values() if each.name not in header.positions]
        if not header.positions and any(each.secret for each in absent):
            unknown = []  # With no header, these may be a row's own cells, and one of them a secret.
        if EVERY_UNKNOWN not in self._ignored:
            header.errors += [self._unknown_error(title, absent, bool(header.positions)) for title in unknown]
        elif unknown:
            header.warnings.append(f"These columns were passed over: {listed([quoted(each) for each in unknown])}.")
        missing = [each for each in absent if each.name in self._required]
        header.errors += [
            self._missing_error(each, unknown) for each in missing or ([] if header.positions else absent[:1])
        ]
        if optional := [each.heading for each in absent if each.name not in self._required]:
            header.warnings.append(f"The file has no column for {listed(optional)}. Stored rows keep what they have.")
        return header

    def _duplicate_error(self, header: Header, name: str, position: int) -> RowError:
        first, heading = header.positions[name], self._fields[name].heading
        message = (
            f"Columns {column_letters(first)} ({quoted(header.titles[first])}) and {column_letters(position)} "
            f"({quoted(header.titles[position])}) both stand for {heading}. Remove or rename one."
        )
        return RowError(None, heading, "duplicate_column", message)

    def _unknown_error(self, title: str, absent: list[Field], any_known: bool) -> RowError:
        remedy: str
        if nearest := likely_heading(title, absent):
            hint, remedy = f'Did you mean "{nearest}"?', Remedy.MAP_COLUMN
        else:
            hint = f"The columns are {listed([each.heading for each in self._fields.values()], most=20)}."
            remedy = Remedy.IGNORE_COLUMN if any_known else "Is the header row missing, or on another sheet?"
        message = f"Column {quoted(title)} is not part of {self._name}. {hint} {remedy}"
        return RowError(None, quoted(title)[1:-1], "unknown_column", message, option=option_of(remedy))

    def _missing_error(self, missing: Field, unknown: list[str]) -> RowError:
        nearest = _nearest(missing.heading, {_key(title): title for title in unknown})
        hint, remedy = (f" Is it {quoted(nearest)}?", Remedy.MAP_COLUMN) if nearest else ("", "Add it.")
        message = f'The file has no column "{missing.heading}", which {self._name} needs.{hint} {remedy}'
        return RowError(None, missing.heading, "missing_column", message, option=option_of(remedy))


def _key(title: str) -> str:
    return header_key(title[:LONGEST_HEADER])


def likely_heading(title: str, absent: Sequence[Field]) -> str | None:
    """Returns the heading of the absent field that an unknown header most resembles."""
    spellings = {header_key(text): each.heading for each in absent for text in (each.heading, *each.aliases)}
    return _nearest(title, spellings)


def _nearest(title: str, choices: Mapping[str, str]) -> str | None:
    key = _key(title)
    squeezed = key.replace("_", "")
    pairs = ((each, sorted((each.replace("_", ""), squeezed), key=len)) for each in choices)
    nearest = get_close_matches(key, choices, n=1) or [each for each, (a, b) in pairs if len(a) > 2 and a in b]
    return choices[nearest[0]] if nearest else None


NumberedRow = tuple[int, Sequence[Cell]]


def header_rules(declaration: Resource | Importable, options: ImportOptions) -> HeaderRules:
    fields = fields_of(declaration)
    required = set(fields)
    if isinstance(declaration, Resource):
        # An export lacks the secret fields, and must import all the same.
        needed = {name for name, field in fields.items() if not (field.has_default or field.secret)}
        key = {field.name for field in mapping_of(declaration).key}
        required = key if options.mode == "update" else key | needed
    return HeaderRules(declaration.name, fields, required, options)


def first_rows(source: Iterator[Sequence[Cell]]) -> Iterator[NumberedRow]:
    """Yields the rows that may be the header, with their numbers."""
    return islice(((number, row) for number, row in enumerate(source, 1) if not is_blank(row)), SEARCHED_ROWS)


def find_header(rules: HeaderRules, first: Sequence[NumberedRow], settings: Settings) -> tuple[int, Header]:
    """Returns the header's index among the first rows, and the header."""
    if not first:
        raise FileRefusal("This file is empty. It needs a row of column names, and the data below that.")
    index = rules.find([row for _, row in first])
    sheet_row, cells = first[index]
    check_size([cells], sheet_row, settings)
    return index, rules.match(cells)
