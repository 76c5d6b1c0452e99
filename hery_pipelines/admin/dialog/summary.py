"""Lists how a file is read, and where each setting came from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hery_pipelines.admin import labels
from hery_pipelines.admin.dialog.controls import to_text
from hery_pipelines.admin.dialog.draft import Draft
from hery_pipelines.importing.parse.headers import EVERY_UNKNOWN
from hery_pipelines.ledger.entries import LedgerEntry
from hery_pipelines.messages import listed, quoted
from hery_pipelines.resource import own_options
from hery_pipelines.runs.choices import READING, Choices, ValueMap

MAX_LISTED_EDITS = 50
EXTRA_CELLS = "Cells without a header"


class Setting(NamedTuple):
    subject: str
    value: str
    source: str
    choice: Sequence[Any] = ()
    """The choice to take back, if it is one."""


def chosen_settings(draft: Draft) -> Iterator[Setting]:
    """Yields what was chosen for the sheet, now or for an earlier file."""
    choices, recalled = draft.sheet.choices, draft.sheet.recalled
    titles = labels.titles(draft.declaration)
    known = set(map(repr, _of_choices(recalled.choices, titles))) if recalled else set()
    for each in _of_choices(choices, titles):
        yield each._replace(source="Remembered") if repr(each) in known else each


def _of_choices(choices: Choices, titles: Mapping[str, str], source: str = "Chosen") -> Iterator[Setting]:
    for name, value in choices.reading.items():
        if name not in ("sheet", "header_row"):
            yield Setting(labels.OPTIONS[name][0], _shown(value), source, ["option", name])
    for column, field in choices.columns.items():
        subject = "Other columns" if column == EVERY_UNKNOWN else f"Column {column.removeprefix('@')}"
        yield Setting(
            subject, f"Goes to {titles.get(field, field)}" if field else "Left out", source, ["column", column]
        )
    for field, text in choices.constants.items():
        yield Setting(titles.get(field, field), f"{quoted(text)} in every row", source, ["constant", field])
    yield from _of_values(choices.values, titles, source, "value")


def _of_values(value_map: ValueMap, titles: Mapping[str, str], source: str, kind: str) -> Iterator[Setting]:
    for field, replacements in value_map.items():
        for old, new in replacements.items():
            yield Setting(
                f"{titles.get(field, field)}: {_text(old)}", f"Read as {_text(new)}", source, [kind, field, old]
            )


def edits(draft: Draft) -> Iterator[Setting]:
    sheet, titles = draft.sheet, labels.titles(draft.declaration) | {EVERY_UNKNOWN: EXTRA_CELLS}
    yield from _of_values(sheet.replacements, titles, "Edited", "replace")
    for row, cells in sorted(sheet.edits.items()):
        yield from (
            Setting(f"Row {row}, {titles.get(name, name)}", _text(text), "Edited", ["cell", row, name])
            for name, text in cells.items()
        )
    yield from (Setting(f"Row {row}", "Skipped", "Edited", ["skip", row]) for row in sorted(sheet.skipped))


def other_settings(draft: Draft, preview: LedgerEntry) -> Iterator[Setting]:
    """Yields what was not chosen: the resource's own options, an amended import's, and what the file showed."""
    base, own, reading = draft.base, own_options(draft.declaration), draft.sheet.choices.reading
    amended = draft.principal.entry(base.amends) if base.amends else None
    for name in (*READING, "column_map", "ignore_columns", "constants"):
        if name not in reading and name != "sheet" and (value := getattr(base, name)) not in (None, [], {}):
            source = "Set for this list" if value == getattr(own, name) else "As in the first file"
            yield Setting(labels.OPTIONS[name][0], _shown(value), source)
    source = "Set for this list" if base.value_map == own.value_map else "As in the first file"
    replaced = _of_values(base.value_map or {}, labels.titles(draft.declaration), source, "value")
    yield from (each._replace(choice=()) for each in replaced)
    inherited = inherited_locale(amended)
    for name, value in _locale_of(preview).items():
        if getattr(preview.request.options, name) is None:
            yield Setting(
                labels.OPTIONS[name][0], value, "As in the first file" if name in inherited else "As the file shows"
            )
    if (row := draft.sheet.inspection.header_row) is not None:
        yield Setting(
            "Header",
            f"Row {row}" if row else "None",
            "Chosen" if "header_row" in reading and not draft.sheet.recalled else "As the file shows",
        )


def inherited_locale(amended: LedgerEntry | None) -> dict[str, str]:
    """Returns the date order and the decimal mark that an amendment takes over, by option."""
    return _locale_of(amended) if amended else {}


def _locale_of(entry: LedgerEntry) -> dict[str, str]:
    locale = entry.findings.notation
    values = {"date_order": list(filter(None, [locale.date_order])), "decimal_mark": sorted(set(locale.marks.values()))}
    return {name: " and ".join(map(_shown, each)) for name, each in values.items() if each}


def _text(text: str | None) -> str:
    return quoted(text) if text else "empty"


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return listed([f"{name}: {_shown(each)}" for name, each in value.items()])
    text = to_text(value)
    return "empty" if value is None else labels.CHOICES.get(text, text)
