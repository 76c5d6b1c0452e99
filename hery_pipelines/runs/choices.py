"""What a person has chosen for a kind of file, and how that is remembered for the next file with its headers."""

import codecs
import hashlib
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.database.scope import scope_key
from hery_pipelines.errors import OptionsError
from hery_pipelines.formats.containers import unpacked
from hery_pipelines.importing.parse.headers import HeaderRules
from hery_pipelines.importing.parse.sniff import inspect_file
from hery_pipelines.ledger.choices import read_choices, replace_choices
from hery_pipelines.mapping.fields import header_key
from hery_pipelines.options import ImportOptions, merge_value_maps
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.settings import MEGABYTE

LOCATING = ("encoding", "delimiter", "sheet", "header_row")
"""The options that decide where a file's header is found."""
READING = (
    *LOCATING,
    "date_order",
    "decimal_mark",
    "timezone",
    "null_values",
    "earliest_year",
    "percent",
    "rounding",
    "on_empty",
)
MAX_TRIES = 6
"""In how many ways a file's header is looked for."""
ValueMap = dict[str, dict[str, str | None]]


class Choices(BaseModel):
    """What a person has chosen about how a file is read. Fields are named by their headings."""

    columns: dict[str, str | None] = {}
    """The field of each column, by its header or by @ and its letter. None leaves the column out."""
    constants: dict[str, str] = {}
    values: ValueMap = {}
    reading: dict[str, Any] = {}
    """Some of the options in `READING`."""

    def __bool__(self) -> bool:
        return any([self.columns, self.constants, *self.values.values(), self.reading])

    def added_to(self, declaration: Resource | Importable, options: ImportOptions) -> ImportOptions:
        """Returns the options with these choices. Raises `OptionsError` if they do not fit the declaration."""
        rules = HeaderRules(declaration, options)
        changes = dict(self.reading)
        if self.columns:
            chosen = set(map(header_key, self.columns))
            mapped = {name: each for name, each in (options.column_map or {}).items() if header_key(name) not in chosen}
            ignored = [name for name in options.ignore_columns or () if header_key(name) not in chosen]
            changes["column_map"] = mapped | {name: each for name, each in self.columns.items() if each}
            changes["ignore_columns"] = ignored + [name for name, each in self.columns.items() if each is None]
        if self.constants:
            changes["constants"] = rules.constants | rules.by_field(self.constants, "constants")
        if any(self.values.values()):
            value_maps = (rules.by_field(each, "value_map") for each in (options.value_map or {}, self.values))
            changes["value_map"] = merge_value_maps(*value_maps)
        merged = ImportOptions(**options.model_dump() | changes)
        HeaderRules(declaration, merged)  # Raises if they do not fit.
        return merged

    def followed_by(self, later: "Choices") -> "Choices":
        parts = {name: getattr(self, name) | getattr(later, name) for name in ("columns", "constants", "reading")}
        return Choices(**parts, values=merge_value_maps(self.values, later.values))


class Remembered(BaseModel):
    headers: list[str]
    choices: Choices
    file_name: str | None
    made: date

    @property
    def key(self) -> str:
        return headers_key(self.headers)


def headers_key(headers: Sequence[str]) -> str:
    return hashlib.sha256(ascii(list(map(header_key, headers))).encode()).hexdigest()


class Memory:
    """The remembered choices of one resource and scope."""

    def __init__(self, declaration: Resource | Importable, scope: Mapping[str, Any] | None, engine: sa.Engine) -> None:
        self._declaration = declaration
        self._place = engine, declaration.name, scope_key(declaration, scope, engine)

    @cached_property
    def all(self) -> list[Remembered]:
        return list(map(Remembered.model_validate, read_choices(*self._place)))

    def find(self, headers: Sequence[str]) -> Remembered | None:
        return next((each for each in self.all if each.key == headers_key(headers)), None)

    def remember(self, import_id: str, remembered: Remembered) -> None:
        if any(remembered.headers):
            replace_choices(*self._place, remembered.key, (import_id, remembered) if remembered.choices else None)

    def forget(self, key: str) -> None:
        replace_choices(*self._place, key)

    def field_of(self, header: str) -> str | None:
        """Returns the field that was last chosen for this header, in any file."""
        pairs = (pair for each in self.all for pair in each.choices.columns.items())
        return next((field for name, field in pairs if field and header_key(name) == header_key(header)), None)

    def recall(self, path: Path, options: ImportOptions, any_sheet: bool = True) -> Remembered | None:
        """Returns the choices for a file with exactly these headers, with the header's place as it is in this one."""
        names = [name for name in LOCATING if any_sheet or name != "sheet"]
        tries = [
            {name: each.choices.reading[name] for name in names if name in each.choices.reading} for each in self.all
        ]
        distinct = {repr(each): each for each in [{}, *tries]} if tries else {}
        for locating in islice(distinct.values(), MAX_TRIES):
            inspection = inspect_file(self._declaration, path, options.model_copy(update=locating))
            if known := self.find(inspection.headers):
                reading = {name: each for name, each in known.choices.reading.items() if name not in LOCATING[1:]}
                reading |= locating | {"header_row": inspection.header_row}
                if inspection.sheet:
                    reading["sheet"] = inspection.sheet
                if "encoding" in reading and _is_utf8(path, options):  # Most encodings would read it without an error.
                    del reading["encoding"]
                choices = known.choices.model_copy(update={"reading": reading}, deep=True)
                with suppress(OptionsError):  # They name a field that is gone.
                    choices.added_to(self._declaration, options)
                    return known.model_copy(update={"choices": choices})
        return None


def _is_utf8(path: Path, options: ImportOptions) -> bool:
    with unpacked(path, options) as file:
        try:
            deque(codecs.iterdecode(iter(partial(file.read, MEGABYTE), b""), "utf-8"), maxlen=0)
        except UnicodeError:
            return False
    return True
