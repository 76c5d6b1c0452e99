"""Finds a format by name, among the built-in ones and those of other packages."""

from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import PurePath

from hery_pipelines.errors import UnknownFormatError
from hery_pipelines.formats.base import Format
from hery_pipelines.formats.containers import ZIP
from hery_pipelines.formats.csv import CSV, TSV
from hery_pipelines.formats.ods import ODS
from hery_pipelines.formats.xls import XLS
from hery_pipelines.formats.xlsx import XLSX
from hery_pipelines.remedies import Remedy
from hery_pipelines.settings import load_settings

ENTRY_POINT_GROUP = "hery_pipelines.formats"
BUILT_IN = {each.name: each for each in (CSV, TSV, XLSX)}

READ_ONLY = {each.name: each for each in (XLS, ODS)}
"""The formats that can only be imported. Their rejected rows come back as XLSX."""
_OTHER_SUFFIXES = {"txt": "csv", "xlsm": "xlsx"}
_OTHER_SPREADSHEET_SUFFIXES = ("xlsb", "numbers", "fods")


def format_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def import_format_names() -> list[str]:
    return list(dict.fromkeys([*format_names(), *READ_ONLY]))


def import_suffixes() -> list[str]:
    return [*import_format_names(), *_OTHER_SUFFIXES, "gz", ZIP]


def get_format(name: str, to_read: bool = False) -> Format:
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
    if to_read and (found := (BUILT_IN | READ_ONLY).get(_OTHER_SUFFIXES.get(name, name))):
        return found
    names = import_format_names() if to_read else format_names()
    remedy = "Open the file and save it as .xlsx." if name in _OTHER_SPREADSHEET_SUFFIXES else Remedy.SET_FORMAT
    raise UnknownFormatError(f'There is no format "{name}". The formats are {", ".join(names)}. {remedy}', names)


def default_format() -> Format:
    try:
        return get_format(load_settings().default_format)
    except UnknownFormatError as error:
        raise UnknownFormatError(f"HERY_DEFAULT_FORMAT cannot be used. {error}") from None


def check_formats(stated: Iterable[str]) -> None:
    """Loads the default and the named formats, so that a missing one fails at startup and not at the first upload."""
    default_format()
    for name in stated:
        import_format_name(name, None)


def choose_format(stated: str | None, file_name: str | None) -> Format:
    """Returns the named format, or else the format of the file's suffix, or else the configured default."""
    name = stated or PurePath(file_name or "").suffix
    return get_format(name) if name else default_format()


def import_format_name(stated: str | None, file_name: str | None) -> str:
    """Returns the name of the format in which to read a file, or `ZIP` if only its archive can tell."""
    name = stated or PurePath((file_name or "").lower().removesuffix(".gz")).suffix
    if name.lower().removeprefix(".") == ZIP:
        return ZIP
    return get_format(name, to_read=True).name if name else default_format().name
