"""The declarations: plain values that describe what is imported and exported."""

import copy
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from functools import partial
from types import MappingProxyType
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import QueryableAttribute, Session, sessionmaker

from hery_pipelines.codecs.annotations import item_annotation, nested_model
from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.build import build_mapping
from hery_pipelines.mapping.children import Children
from hery_pipelines.mapping.declared import Declared
from hery_pipelines.mapping.fields import Field, header_key
from hery_pipelines.mapping.lookup import Lookup
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.tables import tables_of
from hery_pipelines.options import ExportOptions, ImportOptions, validate_timezone
from hery_pipelines.outcome import RowError
from hery_pipelines.sql_types import Column, Query

T = TypeVar("T")


@dataclass(frozen=True)
class ImportContext:
    """What `prepare`, `build` and `consume` may know of the import that calls them."""

    import_id: str
    scope: Mapping[str, Any]
    requested_by: str | None
    dry_run: bool
    session: Session | None = None
    """The session that will save the instance. It is set only for `build`."""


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
    exclude: tuple[str, ...]
    attributes: Mapping[str, str]
    orm: bool | sessionmaker[Any] | None
    soft_delete: Column | QueryableAttribute[Any] | str | Literal[False] | None
    prepare: Callable[..., Mapping[str, Any] | None] | None
    build: Callable[[Any, ImportContext], Any] | None
    after_commit: Callable[[list[Any]], object] | None
    children: Mapping[str, Children]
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
        prepare: Callable[..., Mapping[str, Any] | None] | None = None,
        after_commit: Callable[[list[Any]], object] | None = None,
        exclude: str | Collection[str] = (),
        attributes: Mapping[str, str] | None = None,
        orm: bool | sessionmaker[Any] | None = None,
        build: Callable[[Any, ImportContext], Any] | None = None,
        soft_delete: Column | QueryableAttribute[Any] | str | Literal[False] | None = None,
        children: Mapping[str, Children] | None = None,
    ) -> None:
        vars(self).update(model=model, schema=schema, key=_names(key), scope=_names(scope), options=options)
        vars(self).update(exclude=_names(list(exclude) if isinstance(exclude, Set) else exclude), orm=orm)
        vars(self).update(lookups=MappingProxyType(dict(lookups or {})), soft_delete=soft_delete, build=build)
        vars(self).update(
            attributes=MappingProxyType(dict(attributes or {})), prepare=prepare, after_commit=after_commit
        )
        vars(self).update(children=MappingProxyType(dict(children or {})))
        mapping, errors = build_mapping(_declared(self))
        vars(self).update(name=str(mapping.model.tables[-1].name) if name is None else name, _mapping=mapping)
        _raise_if_invalid(self.name, [*errors, *_argument_errors(self)])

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
    """A custom destination for rows. `consume` manages its own transactions and is never retried automatically.

    It may also have `scope`, the names of values that the caller must give. Each row then holds those values too.
    """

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
        if not (isinstance(source, (*QUERIES, Resource, Exportable)) or callable(source)):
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


def child_resource(parent: Resource) -> Resource | None:
    """Returns the parent's children as a resource, by which their rows are validated and planned."""
    if (children := mapping_of(parent).children) is None:
        return None
    schema = nested_model(item_annotation(parent.schema.model_fields[children.name].annotation))
    resource = copy.copy(parent)
    vars(resource).update(schema=schema, _mapping=children.mapping, prepare=None, build=None, after_commit=None)
    return resource


def fields_of(declaration: Resource | Importable | Exportable) -> dict[str, Field]:
    """Returns the fields of a declaration's files, by name."""
    if isinstance(declaration, Resource):
        return mapping_of(declaration).file_fields
    columns = declaration.columns
    if isinstance(columns, str) or not columns or len({header_key(str(each)) for each in columns}) < len(columns):
        _raise_if_invalid(declaration.name, ["columns must be a list of different names."])
    _raise_if_invalid(declaration.name, [])  # It checks the name.
    return {name: Field(name=name, heading=name) for name in columns if name not in scope_of(declaration)}


def scope_of(declaration: object) -> tuple[str, ...]:
    has_scope = hasattr(declaration, "scope") and isinstance(declaration, Resource | Importable)
    return _names(getattr(declaration, "scope", None)) if has_scope else ()


def own_options(declaration: Resource | Importable) -> ImportOptions:
    return (declaration.options if isinstance(declaration, Resource) else None) or ImportOptions()


def has_secrets(declaration: Resource | Importable) -> bool:
    return any(field.secret for field in fields_of(declaration).values())


def has_confidential_fields(declaration: Resource | Importable) -> bool:
    return any(field.confidential for field in fields_of(declaration).values())


def with_context(function: Callable[..., T], context: ImportContext) -> Callable[[Any], T]:
    """Gives `prepare` or `consume` the context, if its second parameter is required or is named `context`."""
    with suppress(ValueError):  # A built-in may have no signature.
        for second in list(inspect.signature(function).parameters.values())[1:2]:
            if second.kind is second.KEYWORD_ONLY and second.name == "context":
                return partial(function, context=context)
            is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
            if is_positional and (second.default is second.empty or second.name == "context"):
                return lambda first: function(first, context)
    return function


def _declared(resource: Resource) -> Declared:
    model, schema = tables_of(resource.model), resource.schema
    if model is None:
        raise DeclarationError(f"A resource's first argument is a SQLAlchemy model or Table, not {resource.model!r}.")
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        raise DeclarationError(f"A resource's second argument is a pydantic model class, not {schema!r}.")
    if not schema.__pydantic_complete__ and not schema.model_rebuild(raise_errors=False):
        raise DeclarationError(f"{schema.__name__} names a type that is not defined yet. Call its model_rebuild().")
    of_children = [name for name in resource.exclude if name.partition(".")[0] in resource.children and "." in name]
    return Declared(
        model,
        schema,
        key=resource.key,
        lookups=resource.lookups,
        scope=resource.scope,
        exclude=[name for name in resource.exclude if name not in of_children],
        attributes=resource.attributes,
        orm=True if resource.build is not None or resource.orm else resource.orm,  # type: ignore[arg-type]
        soft_delete=resource.soft_delete,
        has_prepare=resource.prepare is not None,
        has_build=resource.build is not None,
        children=resource.children,
        excluded_of_children=of_children,
    )


def _argument_errors(resource: Resource) -> Iterator[str]:
    if not isinstance(resource.options, ImportOptions | None):
        yield "options must be an ImportOptions."
    for role in ("prepare", "build", "after_commit"):
        if (function := getattr(resource, role)) is not None and not callable(function):
            yield f"{role} must be a function."
        elif inspect.iscoroutinefunction(function):
            yield f"{role} must be a plain function, and not async."
    if not isinstance(resource.orm, bool | sessionmaker | None):
        yield "orm must be True, False or a sessionmaker. For a scoped_session, give its session_factory."
    if resource.build is not None and resource.orm is False:
        yield "build makes instances for the ORM. Remove orm=False."


def _names(names: str | Collection[str] | None) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    if isinstance(names, list | tuple | None) and all(isinstance(name, str) for name in names or ()):
        return tuple(names or ())
    raise DeclarationError('A key, a scope or an exclude is given by name, as in key="email" or key=("year", "code").')


def _raise_if_invalid(name: object, errors: list[str]) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_]{1,100}", name)):
        errors = [*errors, "A name takes letters, digits and _. Give it another."]
    if errors:
        raise DeclarationError("\n- ".join([f'The declaration of "{name}" cannot be used:', *errors]))


def source_of(declaration: object) -> object:
    """Returns what an `Export` exports. Any other declaration is its own source."""
    return declaration.source if isinstance(declaration, Export) else declaration
