"""What a person has chosen so far for an upload. It is kept beside the file, so no request has to carry it all."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from pydantic import BaseModel

from hery_pipelines.admin import uploads
from hery_pipelines.admin.access import Principal
from hery_pipelines.admin.dialog.controls import CONTROLS, GENERAL, from_text
from hery_pipelines.admin.pending_uploads import StagedFile
from hery_pipelines.errors import OptionsError
from hery_pipelines.importing.parse.headers import EVERY_UNKNOWN
from hery_pipelines.importing.parse.sniff import Inspection, inspect_file
from hery_pipelines.options import ImportOptions
from hery_pipelines.runs.choices import LOCATING, Choices, Memory, Remembered, ValueMap
from hery_pipelines.storage.atomic import write_atomically

FIELD_PREFIX, LEAVE_OUT = "field.", "leave out"


class SheetDraft(BaseModel):
    """The choices for one sheet. Fields are named by their headings."""

    choices: Choices = Choices()
    recalled: Remembered | None = None
    replacements: ValueMap = {}
    """Edits of all cells with one text. They are made for this file, and so are not remembered."""
    edits: dict[int, dict[str, str]] = {}
    skipped: set[int] = set()
    inspection: Inspection = Inspection()
    """What the page last showed of the file."""

    @property
    def has_edits(self) -> bool:
        return bool(self.replacements or self.skipped or any(self.edits.values()))


class _Stored(BaseModel):
    general: dict[str, Any] = {}
    sheet: str = ""
    sheets: dict[str, SheetDraft] = {}


class Draft:
    """Applies choices, and gives the options that they add up to. The caller holds the upload's lock."""

    def __init__(self, principal: Principal, staged: StagedFile) -> None:
        self.principal, self.staged, self.declaration = principal, staged, principal.importable(staged.resource)
        self._path = staged.folder.fetch(staged.folder.path / "draft.json")
        self._stored = _Stored.model_validate_json(self._path.read_bytes()) if self._path.exists() else _Stored()
        self.general = self._stored.general

    def save(self) -> None:
        write_atomically(self._path, [self._stored.model_dump_json().encode()])
        self.staged.folder.publish(self._path)

    @property
    def base(self) -> ImportOptions:
        """The options before any choice for a sheet: the general ones, the amended import's and the resource's."""
        given = uploads.parse_options(self.principal, self.staged, self.general)
        return uploads.with_defaults(self.principal, self.staged, given)

    @property
    def memory(self) -> Memory:
        return Memory(self.declaration, self.base.scope, self.principal.engine)

    @property
    def sheet(self) -> SheetDraft:
        """The choices for the sheet that is shown. They begin as those that are remembered for its headers."""
        name, sheets = self._stored.sheet, self._stored.sheets
        if name not in sheets:
            base, known = self.base, None
            reading = {"sheet": name} if name else {}
            if not base.amends:
                known = self.memory.recall(self.staged.path, base.model_copy(update=reading), any_sheet=not name)
            choices = Choices(reading=reading).followed_by(known.choices if known else Choices())
            sheets[name] = SheetDraft(choices=choices, recalled=known)
        return sheets[name]

    def options(self) -> ImportOptions:
        base, sheet = self.base, self.sheet
        options = sheet.choices.followed_by(Choices(values=sheet.replacements)).added_to(self.declaration, base)
        filled = {EVERY_UNKNOWN, *(each.field for each in sheet.inspection.columns), *sheet.choices.constants}
        edits = {
            row: {name: text for name, text in cells.items() if name in filled} for row, cells in sheet.edits.items()
        }
        own = ImportOptions() if base.amends else base  # The resource's row numbers are not those of rejected rows.
        changes: dict[str, Any] = {}
        if sheet.skipped:
            changes["skip_rows"] = sorted({*(own.skip_rows or ()), *sheet.skipped})
        if edits := {row: (own.cell_edits or {}).get(row, {}) | cells for row, cells in edits.items() if cells}:
            changes["cell_edits"] = (own.cell_edits or {}) | edits
        if options.header_row is None and any(name.startswith("@") for name in sheet.choices.columns):
            changes["header_row"] = sheet.inspection.header_row  # A letter does not show which row is the header.
        return uploads.with_defaults(self.principal, self.staged, options.model_copy(update=changes))

    def inspect(self) -> Inspection:
        stored, inspection = self._stored, inspect_file(self.declaration, self.staged.path, self.options())
        self.sheet.inspection = inspection
        if not stored.sheet and inspection.sheets:
            stored.sheet = inspection.sheet or inspection.sheets[0]
            stored.sheets[stored.sheet] = stored.sheets.pop("")
        return inspection

    def choose(self, name: Sequence[Any], value: str | None) -> None:
        """Makes one choice, or with None takes it back. Making it twice does no harm."""
        match name:
            case ["scope", str(column)] if self.general.get("scope", {}).get(column) != value:
                self.general["scope"] = self.general.get("scope", {}) | {column: value}
                # Another scope has other remembered choices, but a person's work is not thrown away.
                sheets = self._stored.sheets.items()
                self._stored.sheets = {
                    name: each.model_copy(update={"recalled": None}) for name, each in sheets if each.has_edits
                }
            case ["scope", str()]:
                pass
            case ["amends"]:
                self.general["amends"] = value
            case ["sheet"]:
                self._stored.sheet = value or ""
            case ["option", str(option)] if option in CONTROLS:
                self._set_option(option, from_text(option, value))
            case ["column", str(column)]:
                self._map_column(column, value)
            case ["constant", str(field)]:
                _set(self.sheet.choices.constants, field, value or None)
            case ["value", str(field), str(text)]:
                self._replace(self.sheet.choices.values, field, text, value)
            case ["replace", str(field), str(text)]:
                self._replace(self.sheet.replacements, field, text, value)
            case ["cell", int(row), str(field)] if row > 0:
                _set(self.sheet.edits.setdefault(row, {}), field, value)
            case ["skip", *rows] if all(type(row) is int and row > 0 for row in rows):
                self.sheet.skipped = self.sheet.skipped.difference(rows).union(rows if value else ())
            case ["edits"]:
                self.sheet.edits, self.sheet.replacements, self.sheet.skipped = {}, {}, set()
            case ["forget"]:
                self._forget()
            case _:
                raise OptionsError("This choice is not known. Reload the page.")

    def _set_option(self, name: str, value: Any) -> None:
        if name in ("header_row", "delimiter") and self.sheet.choices.reading.get(name) != value:
            self.sheet.choices.columns.clear()
        _set(self.general if name in GENERAL else self.sheet.choices.reading, name, value)

    def _map_column(self, column: str, choice: str | None) -> None:
        choices, inspection = self.sheet.choices, self.sheet.inspection
        choices.columns.pop(column, None)
        if choice == LEAVE_OUT:
            choices.columns[column] = None
        elif choice:
            field = choice.removeprefix(FIELD_PREFIX)
            # Columns are joined only if each is named, also one that has the field's own header.
            joined = {each.name: field for each in inspection.columns if each.field == field}
            choices.columns = joined | choices.columns | {column: field}
            choices.constants.pop(field, None)
            if column not in joined:  # The field's edits were made for other cells.
                for cells in self.sheet.edits.values():
                    cells.pop(field, None)

    @staticmethod
    def _replace(value_map: ValueMap, field: str, text: str, new: str | None) -> None:
        replacements = value_map.setdefault(field, {})
        if new is not None:  # The preview shows a text as it was replaced, and a cell is replaced only once.
            replacements.update({old: new for old, each in replacements.items() if text and each == text})
        _set(replacements, text, new)

    def _forget(self) -> None:
        if recalled := self.sheet.recalled:
            self.memory.forget(recalled.key)
            self.sheet.recalled = None
            self.sheet.choices = Choices(reading={"sheet": self._stored.sheet} if self._stored.sheet else {})

    def remember(self, import_id: str) -> None:
        """Remembers the choices for the next file with these headers. An amendment adds only how cells are read."""
        memory, choices, headers = self.memory, self.sheet.choices, self.sheet.inspection.headers
        if self.general.get("amends"):
            reading = {name: each for name, each in choices.reading.items() if name not in LOCATING}
            earlier, choices = memory.find(headers), Choices(values=choices.values, reading=reading)
            choices = earlier.choices.followed_by(choices) if earlier else choices
        made = Remembered(headers=headers, choices=choices, file_name=self.staged.file_name, made=date.today())
        memory.remember(import_id, made)


def _set(values: dict[Any, Any], key: object, value: object) -> None:
    if value is None:
        values.pop(key, None)
    else:
        values[key] = value
