"""The values that the five stages share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

import sqlalchemy as sa

from hery_pipelines.codecs.annotations import constraints_of, has_validators
from hery_pipelines.codecs.traits import runs_application_code
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.connection import SecondConnection, with_retry
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.orm import SessionFactory
from hery_pipelines.database.preflight import own_table
from hery_pipelines.importing.keys import KeySpelling
from hery_pipelines.importing.options import ResolvedOptions
from hery_pipelines.importing.progress import ProgressReporter
from hery_pipelines.importing.pydantic_adapter import SchemaAdapter
from hery_pipelines.importing.workspace import Workspace
from hery_pipelines.ledger.checkpoints import BatchRecord, Counts, ErrorLine
from hery_pipelines.ledger.entries import Findings, LedgerEntry
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.mapping.fields import Field
from hery_pipelines.mapping.model import TableMapping, needs_orm
from hery_pipelines.resource import Importable, ImportContext, Resource, mapping_of

T = TypeVar("T")


@dataclass(frozen=True)
class StageContext:
    """What is known before the first stage of an attempt. Each stage returns what it finds out."""

    declaration: Resource | Importable
    engine: sa.Engine
    entry: LedgerEntry
    options: ResolvedOptions
    fields: Mapping[str, Field]
    scope: Mapping[str, Any]
    committed: Counts
    """What earlier attempts have committed."""
    folder: ImportFolder
    workspace: Workspace
    second_connection: SecondConnection
    progress: ProgressReporter
    uninterrupted: Callable[[], AbstractContextManager[object]]
    """Surrounds a batch's commit. If we own the process, it delays Ctrl-C until the commit ends."""

    @property
    def id(self) -> str:
        return self.entry.id

    @cached_property
    def public(self) -> ImportContext:
        """The context that the application's own functions are given."""
        scope = (
            mapping_of(self.declaration).named_scope(self.scope)
            if isinstance(self.declaration, Resource)
            else self.scope
        )
        return ImportContext(self.id, MappingProxyType(scope), self.entry.request.requested_by, self.options.dry_run)

    def read(self, work: Callable[[sa.Connection], T]) -> T:
        """Runs queries that read by key, and retries them if the connection is lost."""

        def by_index(connection: sa.Connection) -> T:
            dialect_of(connection).prefer_indexes(connection)
            return work(connection)

        return with_retry(self.engine, by_index)


@dataclass(frozen=True)
class Refusal:
    """The result of a stage that refuses the whole file. Only `report` runs after it."""

    total: int
    findings: Findings
    causes: Sequence[ErrorLine]
    forecast: Iterable[BatchRecord] = ()
    """What would have happened to the rows, if they were planned before the refusal."""


@dataclass(frozen=True)
class TargetTables:
    """The tables that a resource is imported into, as they are declared and as the database has them."""

    resource: Resource
    mapping: TableMapping
    reflected: Mapping[sa.Table, ReflectedTable]
    scope: Mapping[str, Any]
    spelling: KeySpelling
    scope_inputs: Mapping[str, Any] = field(default_factory=dict)
    """What the schema sees in the fields that the scope fills."""
    session_factory: SessionFactory | None = None
    parent: "TargetTables | None" = None
    """For the tables of a resource's children, those of the resource."""

    @cached_property
    def live(self) -> ReflectedTable:
        """The resource's own table, as the database has it."""
        return own_table(self.mapping, self.reflected)

    @cached_property
    def uses_orm(self) -> bool:
        """A parent and its children go through the ORM together."""
        if self.parent:
            return self.parent.uses_orm
        children = self.mapping.children
        has_code = self.mapping.uses_orm(self.mapping.model) or (
            children and children.mapping.uses_orm(children.mapping.model)
        )
        return self.session_factory is not None or bool(has_code)

    @cached_property
    def judges_children(self) -> bool:
        """Whether any of the application's code or rules look at the list of children."""
        if (children := self.mapping.children) is None:
            return False
        schema, has_code = self.resource.schema, bool(self.resource.prepare or self.resource.build)
        has_rules = has_validators(schema, children.name) or any(constraints_of(schema.model_fields[children.name]))
        return has_code or has_rules or not SchemaAdapter(schema).by_column

    @property
    def resolve_makes_keys(self) -> bool:
        """Whether the keys are known only once `resolve` has the lookups' ids, and has run the model's setters."""
        return self.mapping.key_has_lookup or (self.uses_orm and bool(self.mapping.key))

    @cached_property
    def needs_instances(self) -> bool:
        """Whether the ORM, or the schema of a child's parent, needs each written row as an instance of the schema."""
        if self.parent and self.parent.judges_children:
            return True
        return self.resource.build is not None or any(map(needs_orm, self.mapping.input_fields))

    @property
    def read_columns(self) -> list[str]:
        """The names of the columns that are read of each row that the file matches."""
        if self.uses_orm:
            return list(self.live.columns)
        return [each.column.name for each in self.mapping.stored_fields if each.column is not None]

    @property
    def allows_second_thread(self) -> bool:
        # A type's own code may depend on the thread that it runs on.
        children = [self.mapping.children.mapping] if self.mapping.children else []
        return not self.uses_orm and all(
            own_table(each, self.reflected).takes_copy and not any(map(runs_application_code, each.table.columns))
            for each in (self.mapping, *children)
        )
