"""Matches the columns of a file's header to the fields."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import TypeVar

from hery_pipelines.errors import OptionsError
from hery_pipelines.formats.base import BASE_COLUMN, ERRORS_COLUMN, Cell, column_index, column_letters
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.mapping.fields import Field, header_key
from hery_pipelines.messages import listed, quoted, suggestion
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import RowError
from hery_pipelines.remedies import Remedy, option_of
from hery_pipelines.resource import Importable, Resource, fields_of, mapping_of, scope_of

T = TypeVar("T")

LONGEST_HEADER = 500
EVERY_UNKNOWN = "*"


_LETTER = re.compile("@([A-Z]{1,3})")


@dataclass
class Header:
    """The field that each column of a file belongs to."""

    titles: list[str]
    """The header's cells, up to the last column that has one or that an option names."""
    columns: dict[str, list[int]] = field(default_factory=dict)
    """The positions of each field's columns."""
    constants: dict[str, str] = field(default_factory=dict)
    untitled: list[int] = field(default_factory=list)
    """The columns that have no header, and so must be empty."""
    passed_over: list[int] = field(default_factory=list)
    """The columns that have no header, and that `*` in `ignore_columns` covers."""
    errors_position: int | None = None
    base_position: int | None = None
    errors: list[RowError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def fields(self) -> list[str]:
        """The names of the fields that have cells."""
        return [*self.columns, *self.constants]

    @property
    def last_field(self) -> str | None:
        """The field of the last column that a person fills in."""
        own = (
            n for n, title in enumerate(self.titles) if title and n not in (self.errors_position, self.base_position)
        )
        last = max(own, default=None)
        return next((name for name, positions in self.columns.items() if last in positions), None)


class HeaderRules:
    """The headers that a declaration accepts under one import's options."""

    def __init__(self, declaration: Resource | Importable, options: ImportOptions) -> None:
        self.name = declaration.name
        self.fields = fields_of(declaration)
        self._scope = scope_of(declaration)
        self.key = [each.name for each in mapping_of(declaration).key] if isinstance(declaration, Resource) else []
        self._required, self.of_children = set(self.fields), set[str]()
        if isinstance(declaration, Resource):
            # An export lacks the secret fields, and must import all the same.
            needed = {name for name, each in self.fields.items() if not (each.has_default or each.secret)}
            if children := mapping_of(declaration).children:
                self.of_children = set(self.fields) - set(mapping_of(declaration).fields)
                self.key += [children.prefix + each.name for each in children.mapping.key]
            self._required = set(self.key) if options.mode == "update" else {*self.key, *needed}
        # An alias that two fields share names neither; a field's own heading outranks any alias.
        owners: dict[str, set[str]] = {}
        for each in self.fields.values():
            for alias in each.aliases:
                owners.setdefault(header_key(alias), set()).add(each.name)
        self._own = {key: names.pop() for key, names in owners.items() if len(names) == 1}
        self._own |= {header_key(each.heading): each.name for each in self.fields.values()}
        mapped = {title: self.field_named(name, "column_map") for title, name in (options.column_map or {}).items()}
        self._mapped = {header_key(title): name for title, name in mapped.items()}
        self._ignored = {header_key(title) for title in options.ignore_columns or ()}
        self._known = {key: name for key, name in self._own.items() if key not in self._ignored} | self._mapped
        self._letters: dict[str, str | None] = dict.fromkeys(options.ignore_columns or ()) | mapped
        self.constants = self.by_field(options.constants or {}, "constants")

    def field_named(self, name: str, option: str) -> str:
        """Returns the field that an option names. Raises if there is none."""
        if name in self._scope:
            raise OptionsError(f'{option} names "{name}", which is part of the scope. Give it in scope.', option)
        if name not in self.fields and header_key(name) not in self._own:
            headings = [each.heading for each in self.fields.values()]
            raise OptionsError(
                f'{option} names "{name}", which is not a field of {self.name}.{suggestion(name, headings)} '
                f"The fields are {listed(headings, most=50)}."
            )
        return name if name in self.fields else self._own[header_key(name)]

    def by_field(self, values: Mapping[str, T], option: str) -> dict[str, T]:
        """Returns an option's values by the names of their fields."""
        found = {self.field_named(name, option): value for name, value in values.items()}
        if secret := next((name for name in found if self.fields[name].confidential), None):
            raise OptionsError(
                f'{option} cannot hold the secret "{secret}", since options are kept in the history.', option
            )
        return found

    def field_of(self, title: str) -> str | None:
        return self._known.get(_key(title))

    def ignores(self, title: str) -> bool:
        key = _key(title)
        return key not in self._known and (
            key in (ERRORS_COLUMN, BASE_COLUMN) or not self._ignored.isdisjoint((key, EVERY_UNKNOWN))
        )

    def requires(self, name: str) -> bool:
        return name in self._required and name not in self.constants

    def count_known(self, row: Sequence[Cell]) -> int:
        texts = (text for text in map(cell_text, row) if 0 < len(text) <= LONGEST_HEADER)
        return len({self._known.get(header_key(text)) for text in texts} - {None})

    def by_position(self, titles: Container[str] = ()) -> dict[int, str | None]:
        """Returns the columns that the options name by letter, each with its field, or None if it is ignored."""
        letters = ((_LETTER.fullmatch(text), name) for text, name in self._letters.items() if text not in titles)
        return {column_index(match[1]): name for match, name in letters if match}

    def match(self, titles: list[str]) -> Header:
        header, lettered, unknown = Header(list(titles)), self.by_position(titles), []
        header.titles += [""] * (max(lettered, default=-1) + 1 - len(titles))
        for position, title in enumerate(header.titles):
            key = _key(title)
            if key == ERRORS_COLUMN and key not in self._known:
                header.errors_position = position
            elif key == BASE_COLUMN:
                header.base_position = position
            elif name := lettered.get(position, self._known.get(key)):
                header.columns.setdefault(name, []).append(position)
            elif not key and position not in lettered:
                (header.passed_over if EVERY_UNKNOWN in self._ignored else header.untitled).append(position)
            elif key not in self._ignored and position not in lettered:
                unknown.append(title)
        for name, positions in header.columns.items():
            is_asked_for = all(n in lettered or _key(header.titles[n]) in self._mapped for n in positions)
            if len(positions) > 1 and not (is_asked_for or self.fields[name].codec.list_separator):
                header.errors.append(self._duplicate_error(header, name))
        header.constants = {name: text for name, text in self.constants.items() if name not in header.columns}
        if unused := [self.fields[name].heading for name in self.constants if name in header.columns]:
            header.warnings.append(f"The file has its own {listed(unused)}, which was read in place of the constant.")
        self._check_complete(header, unknown)
        return header

    def _check_complete(self, header: Header, unknown: list[str]) -> None:
        absent = [each for each in self.fields.values() if each.name not in header.fields]
        if not header.columns and any(each.secret for each in absent):
            unknown = []  # With no header, these may be a row's own cells, and one of them a secret.
        if EVERY_UNKNOWN not in self._ignored:
            header.errors += [self._unknown_error(title, absent, bool(header.columns)) for title in unknown]
        elif unknown:
            header.warnings.append(f"These columns were passed over: {listed([quoted(each) for each in unknown])}.")
        # A file with no column of the children leaves them alone.
        required = self._required - (self.of_children if self.of_children.isdisjoint(header.fields) else set())
        missing = [each for each in absent if each.name in required]
        if not (missing or header.columns):
            missing = (absent or list(self.fields.values()))[:1]
        header.errors += [self._missing_error(each, unknown, bool(header.columns)) for each in missing]
        if optional := [each.heading for each in absent if each.name not in required]:
            header.warnings.append(f"The file has no column for {listed(optional)}. Stored rows keep what they have.")

    def _duplicate_error(self, header: Header, name: str) -> RowError:
        both = [f"{column_letters(n)} ({quoted(header.titles[n])})" for n in header.columns[name][:2]]
        heading, remedy = self.fields[name].heading, Remedy.IGNORE_ONE
        message = f"Columns {listed(both)} both stand for {heading}. {remedy}"
        return RowError(None, heading, "duplicate_column", message, option=remedy.option)

    def _unknown_error(self, title: str, absent: list[Field], any_known: bool) -> RowError:
        if nearest := likely_heading(title, absent):
            hint, remedy = f'Did you mean "{nearest}"?', Remedy.MAP_COLUMN
        else:
            hint = f"The columns are {listed([each.heading for each in self.fields.values()], most=20)}."
            hint += "" if any_known else " Is the header row missing, or on another sheet?"
            remedy = Remedy.IGNORE_COLUMN if any_known else Remedy.MAP_COLUMN
        message = f"Column {quoted(title)} is not part of {self.name}. {hint} {remedy}"
        return RowError(
            None, quoted(title)[1:-1], "unknown_column", message, title[:LONGEST_HEADER], option=remedy.option
        )

    def _missing_error(self, missing: Field, unknown: list[str], any_known: bool) -> RowError:
        hint, remedy = "", "Add it."
        if nearest := _nearest(missing.heading, {_key(title): title for title in unknown}):
            hint, remedy = f" Is it {quoted(nearest)}?", Remedy.MAP_COLUMN
        elif unknown:
            hint, remedy = " Is it one of those that are not known?", Remedy.MAP_COLUMN
        elif any_known and not (missing.confidential or self.key == [missing.name]):
            remedy = Remedy.SET_CONSTANT
        message = f'The file has no column "{missing.heading}", which {self.name} needs.{hint} {remedy}'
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
