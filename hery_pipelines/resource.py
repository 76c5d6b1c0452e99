"""The declarations: plain values that describe what is imported and exported."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from types import MappingProxyType
from typing import Any, Protocol, runtime_checkable

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.build import build_mapping
from hery_pipelines.mapping.fields import Field, header_key
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.relationships import Lookup
from hery_pipelines.options import ExportOptions, ImportOptions, validate_timezone
from hery_pipelines.outcome import RowError
from hery_pipelines.sql_types import Query


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Resource:
    """A table that is imported and exported through the application's own pydantic schema.

    `key` names the schema's field or fields that identify a row; with None, every row is appended.
    Raises `DeclarationError`, listing every problem, if the parts do not fit.
    """

    model: type[Any] | sa.Table
    schema: type[BaseModel]
    key: tuple[str, ...]
    lookups: Mapping[str, Lookup]
    name: str
    options: ImportOptions | None
    scope: tuple[str, ...]
    prepare: Callable[[Any], Mapping[str, Any] | None] | None
    after_commit: Callable[[list[Any]], object] | None
    _mapping: TableMapping

    def __init__(
        self,
        model: type[Any] | sa.Table,
        schema: type[BaseModel],
        *,
        key: str | Sequence[str] | None,
        lookups: Mapping[str, Lookup] | None = None,
        name: str | None = None,
        options: ImportOptions | None = None,
        scope: str | Sequence[str] = (),
        prepare: Callable[[Any], Mapping[str, Any] | None] | None = None,
        after_commit: Callable[[list[Any]], object] | None = None,
    ) -> None:
        key, scope, lookups = _names(key), _names(scope), MappingProxyType(dict(lookups or {}))
        mapping, errors = build_mapping(model, schema, key, lookups, scope, prepared=prepare is not None)
        name = str(mapping.table.name) if name is None else name
        if not isinstance(options, ImportOptions | None):
            errors.append("options must be an ImportOptions.")
        for role, function in (("prepare", prepare), ("after_commit", after_commit)):
            if function is not None and not callable(function):
                errors.append(f"{role} must be a function.")
        _raise_if_invalid(name, errors)
        vars(self).update(model=model, schema=schema, key=key, lookups=lookups, name=name, options=options)
        vars(self).update(scope=scope, prepare=prepare, after_commit=after_commit, _mapping=mapping)

    def __repr__(self) -> str:
        return f"<Resource {self.name}>"


class Row(dict[str, Any]):
    """A row as an `Importable` gets it: each column's cell, trimmed, or None where it is empty."""

    row: int
    sheet_row: int


@dataclass(frozen=True)
class Consumed:
    """The result of `Importable.consume` for one batch. The two counts add up to the batch's length."""

    accepted: int
    rejected: int = 0
    errors: Sequence[RowError] = ()


@runtime_checkable
class Importable(Protocol):
    """A custom destination for rows. `consume` manages its own transactions and is never retried automatically."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> Sequence[str]: ...

    def consume(self, rows: Sequence[Row], /) -> Consumed: ...


@runtime_checkable
class Exportable(Protocol):
    """A custom source of rows. Each row is a mapping by column, or a sequence in the columns' order."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> Sequence[str]: ...

    def rows(self) -> Iterable[Mapping[str, Any] | Sequence[Any]]: ...


QUERIES = (sa.Select, sa.CompoundSelect)
ExportSource = Resource | Exportable | Query


@dataclass(frozen=True, eq=False)
class Export:
    """A named report. `source` may be a function from a period's start and end; `schedule` is a cron line."""

    name: str
    source: ExportSource | Callable[[datetime, datetime], ExportSource]
    _: KW_ONLY
    schedule: str | None = None
    timezone: str = "UTC"
    options: ExportOptions | None = None

    def __post_init__(self) -> None:
        source, options, errors = self.source, self.options, []
        if not (isinstance(source, (Resource, Exportable, *QUERIES)) or callable(source)):
            errors.append("source must be a Resource, an Exportable, a Select, or a function that returns one.")
        try:
            validate_timezone(self.timezone)
        except ValueError as error:
            errors.append(f"{error}.")
        if isinstance(source, Resource) and (unset := set(source.scope) - set((options and options.scope) or ())):
            errors.append(f"{source.name} is scoped. Give ExportOptions a scope with {', '.join(sorted(unset))}.")
        _raise_if_invalid(self.name, errors)


Declaration = Resource | Importable | Exportable | Export


def mapping_of(resource: Resource) -> TableMapping:
    return resource._mapping


def fields_of(declaration: Resource | Importable | Exportable) -> dict[str, Field]:
    """Returns the fields of a declaration's files, by name."""
    if isinstance(declaration, Resource):
        return mapping_of(declaration).fields
    columns = declaration.columns
    if isinstance(columns, str) or not columns or len({header_key(str(each)) for each in columns}) < len(columns):
        _raise_if_invalid(declaration.name, ["columns must be a list of different names."])
    _raise_if_invalid(declaration.name, [])
    return {name: Field(name=name, heading=name) for name in columns}


def scope_of(declaration: object) -> tuple[str, ...]:
    return declaration.scope if isinstance(declaration, Resource) else ()


def own_options(declaration: Resource | Importable) -> ImportOptions:
    return (declaration.options if isinstance(declaration, Resource) else None) or ImportOptions()


def has_secrets(declaration: Resource | Importable) -> bool:
    return any(field.secret for field in fields_of(declaration).values())


def _names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    if isinstance(names, list | tuple | None) and all(isinstance(name, str) for name in names or ()):
        return tuple(names or ())
    raise DeclarationError('A key or a scope is given by name, as in key="email" or key=("year", "code").')


def _raise_if_invalid(name: object, errors: list[str]) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_]{1,100}", name)):
        errors = [*errors, "A name takes letters, digits and _. Give it another."]
    if errors:
        raise DeclarationError("\n- ".join([f'The declaration of "{name}" cannot be used:', *errors]))


def source_of(declaration: object) -> object:
    """Returns what an `Export` exports. Any other declaration is its own source."""
    return declaration.source if isinstance(declaration, Export) else declaration
