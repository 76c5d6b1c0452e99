"""Finds a format by name, among the built-in ones and those of other packages."""

from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import PurePath

from hery_pipelines.errors import UnknownFormatError
from hery_pipelines.formats.base import Format
from hery_pipelines.formats.csv import CSV, TSV
from hery_pipelines.formats.xlsx import XLSX
from hery_pipelines.remedies import Remedy
from hery_pipelines.settings import load_settings

ENTRY_POINT_GROUP = "hery_pipelines.formats"
BUILT_IN = {each.name: each for each in (CSV, TSV, XLSX)}

_OTHER_SPREADSHEET_SUFFIXES = ("xls", "xlsb", "xlsm", "ods", "numbers")


def format_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def get_format(name: str) -> Format:
    name = name.lower().removeprefix(".")
    if name in BUILT_IN:
        return BUILT_IN[name]
    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            loaded = entry_point.load()
        except Exception as error:
            raise UnknownFormatError(f'The format "{name}" ({entry_point.value}) does not load: {error}') from error
        if not isinstance(loaded, Format) or loaded.name != name:
            raise UnknownFormatError(f'The entry point {entry_point.value} must be a Format named "{name}".')
        return loaded
    remedy = "Open the file and save it as .xlsx." if name in _OTHER_SPREADSHEET_SUFFIXES else Remedy.SET_FORMAT
    raise UnknownFormatError(f'There is no format "{name}". The formats are {", ".join(format_names())}. {remedy}')


def default_format() -> Format:
    try:
        return get_format(load_settings().default_format)
    except UnknownFormatError as error:
        raise UnknownFormatError(f"HERY_DEFAULT_FORMAT cannot be used. {error}") from None


def check_formats(stated: Iterable[str]) -> None:
    """Loads the default and the named formats, so that a missing one fails at startup and not at the first upload."""
    default_format()
    for name in stated:
        get_format(name)


def choose_format(stated: str | None, file_name: str | None) -> Format:
    """Returns the named format, or else the format of the file's suffix, or else the configured default."""
    name = stated or PurePath(file_name or "").suffix
    return get_format(name) if name else default_format()
