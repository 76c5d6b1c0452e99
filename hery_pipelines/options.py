"""The options of an import and of an export. The flags and the Launchpad's form are made from these models."""

import io
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError

from hery_pipelines.errors import OptionsError
from hery_pipelines.messages import suggestion


def _validate_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except LookupError:
        raise ValueError(f'"{name}" is not a text encoding; try utf-8, cp1252 or utf-16') from None
    return name


def validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'"{name}" is not a time zone; use a name such as Europe/Paris or UTC') from None
    return name


def _validate_delimiter(delimiter: str) -> str:
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if len(delimiter) != 1 or delimiter in "\"'\r\n\0 " or delimiter.isalnum():
        raise ValueError('give one punctuation mark, such as "," or ";", or the word tab')
    return delimiter


def _validate_limit(limit: object) -> int | str:
    text = str(limit).replace(" ", "")
    if re.fullmatch(r"[0-9]+", text):
        return int(text)
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?%", text) and float(text[:-1]) <= 100:
        return text
    raise ValueError('give a count, such as 20, or a share, such as "5%"')


Limit = Annotated[int | str, PlainValidator(_validate_limit, json_schema_input_type=int | str)]
Delimiter = Annotated[str, AfterValidator(_validate_delimiter)]
TimeZoneName = Annotated[str, AfterValidator(validate_timezone)]

RowNumber = Annotated[int, Field(ge=1)]

_SCOPE = "A value for each of the resource's scope columns."


def describe_errors(error: ValidationError, names: list[str]) -> str:
    """Returns a message with one sentence for each invalid option or setting."""
    sentences = []
    for detail in error.errors():
        name = str(detail["loc"][0])
        if detail["type"] == "extra_forbidden":
            sentences.append(f'There is no option "{name}".{suggestion(name, names)}')
        else:
            reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            sentences.append(f"{name} cannot be used: {reason}.")
    return " ".join(sentences)


class _Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            message = describe_errors(error, list(type(self).model_fields))
            raise OptionsError(message, str(error.errors()[0]["loc"][0])) from None


class ImportOptions(_Options):
    """How to read and apply a file. An option left at None comes from the resource's options, or is the default."""

    format: str | None = Field(
        default=None, description="csv, tsv, xlsx, xls, ods or an installed format. Default: the file's suffix."
    )
    dry_run: bool | None = Field(default=None, description="Report what would happen, and write nothing.")
    mode: Literal["upsert", "create", "update", "sync"] | None = Field(
        default=None, description="Create and update (upsert, the default), only one of them, or also delete (sync)."
    )
    max_rejected: Limit | None = Field(
        default=None,
        description="Refuse the file if more rows than this would be rejected: a count, or a share such as 5%.",
    )
    max_deleted: Limit | None = Field(
        default=None, description="Refuse a sync that would delete more stored rows than this. Default: 10%."
    )
    on_duplicate: Literal["keep_first", "keep_last"] | None = Field(
        default=None, description="Which of several rows with one key is kept. Default: keep_first."
    )
    on_conflict: Literal["reject", "keep", "overwrite"] | None = Field(
        default=None,
        description="If an exported cell has changed on both sides: reject the row (the default), or keep the stored "
        "value. With overwrite, the file is not merged at all.",
    )
    scope: dict[str, Any] | None = Field(default=None, description=_SCOPE)
    amends: str | None = Field(default=None, description="The id of the import whose rejected rows this file mends.")
    encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = Field(
        default=None, description="The encoding of a text file, such as cp1252. Default: UTF-8."
    )
    delimiter: Delimiter | None = Field(
        default=None, description="The character between cells, or the word tab. Default: found from the header."
    )
    sheet: str | None = Field(
        default=None,
        description="The name of the sheet to read. Default: the first visible one, or else the one that fits.",
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        default=None,
        description="Whether 03/04/2020 has the day first or the month. Default: as the file's other dates show.",
    )
    decimal_mark: Literal[".", ","] | None = Field(
        default=None, description="The mark before a number's fraction. Default: as the file's other numbers show."
    )
    timezone: TimeZoneName | None = Field(
        default=None, description="The zone of times that have no offset, such as Europe/Paris. Default: UTC."
    )
    null_values: list[str] | None = Field(default=None, description="Texts that mean an empty cell, such as NULL.")
    column_map: dict[str, str] | None = Field(
        default=None, description="The field that a header of another name, or a letter such as @C, stands for."
    )
    ignore_columns: list[str] | None = Field(
        default=None, description="Headers or letters such as @C to pass over, or * for all unknown columns."
    )
    header_row: Annotated[int, Field(ge=0)] | None = Field(
        default=None, description="The sheet row of the header, or 0 if there is none. Default: found."
    )
    value_map: dict[str, dict[str, str | None]] | None = Field(
        default=None, description="For a field, the text to read in place of another. None or nothing means empty."
    )
    constants: dict[str, str] | None = Field(default=None, description="The text of a column that the file lacks.")
    on_empty: Literal["clear", "keep"] | None = Field(
        default=None, description="Whether an empty cell clears the stored value (the default), or leaves it."
    )
    earliest_year: Annotated[int, Field(ge=100, le=9900)] | None = Field(
        default=None, description="Years of two digits fall in the hundred years from this one."
    )
    percent: Literal["fraction", "points"] | None = Field(
        default=None, description="Whether 35% is 0.35 or 35. Default: as the field's type or upper bound shows."
    )
    rounding: bool | None = Field(
        default=None, description="Round numbers to their columns' places, and take the date of a timestamp."
    )
    skip_rows: list[RowNumber] | None = Field(default=None, description="Sheet rows that are no data rows.")
    cell_edits: dict[RowNumber, dict[str, str]] | None = Field(
        default=None, description="For a sheet row and a field, the text to read in place of the file's cell."
    )
    batch_size: Annotated[int, Field(ge=1, le=100_000)] | None = Field(
        default=None, description="Rows in one transaction. Default: 5,000, and fewer where rows are large."
    )


ROW_OPTIONS = ("skip_rows", "cell_edits")
"""The options that name rows, and so fit only one file."""


class ExportOptions(_Options):
    """How to write an export."""

    format: str | None = Field(
        default=None, description="csv, tsv, xlsx or an installed format. Default: the file's suffix."
    )
    scope: dict[str, Any] | None = Field(default=None, description=_SCOPE)
    columns: list[str] | None = Field(default=None, description="The columns to write, in order. Default: all.")
    delimiter: Delimiter | None = Field(default=None, description="The character between cells, or the word tab.")
    editable: bool | None = Field(
        default=None, description="Let the file be merged when it is imported again. Default: only in XLSX."
    )
    bom: bool = Field(default=True, description="Begin a text file with the mark by which Excel knows UTF-8.")
    escape_formulas: bool = Field(
        default=True, description="Put an apostrophe before text that a spreadsheet would run."
    )


def merge_options(options: ImportOptions | None, defaults: ImportOptions | None) -> ImportOptions:
    """Merges two sets of options. An option that is None in `options` is taken from `defaults`."""
    merged: dict[str, Any] = {}
    for layer in (defaults, options):
        if layer:
            merged |= layer.model_dump(exclude_none=True)
    return ImportOptions(**merged)


def merge_value_maps(*layers: Mapping[str, Mapping[str, str | None]]) -> dict[str, dict[str, str | None]]:
    """Merges replacements field by field. A later layer wins."""
    merged: dict[str, dict[str, str | None]] = {}
    for layer in layers:
        for name, replacements in layer.items():
            merged.setdefault(name, {}).update(replacements)
    return merged
