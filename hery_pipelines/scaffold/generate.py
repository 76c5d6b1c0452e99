"""Writes the source of a declaration for a table that is already in the database."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Iterator

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.codecs.select import query_codec
from hery_pipelines.codecs.source import TypeSource, string_literal
from hery_pipelines.codecs.traits import holds_integers, holds_text, holds_uuids
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.base import Dialect
from hery_pipelines.errors import OptionsError
from hery_pipelines.formats.base import ERRORS_COLUMN
from hery_pipelines.mapping.fields import header_key
from hery_pipelines.messages import suggestion
from hery_pipelines.scaffold.reflect import Reflection
from hery_pipelines.sql_types import Column

_USED_BY_THE_SOURCE = ("str", "int", "float", "bool", "bytes", "dt", "sa", "metadata", "postgresql", "mysql")
_RESERVED = {*_USED_BY_THE_SOURCE, ERRORS_COLUMN, *dir(BaseModel)}
_NAMING_COLUMNS = ("name", "code", "title", "label", "slug", "email")


def generate_declaration(connection: sa.Connection, name: str, schema: str | None = None) -> tuple[str, str]:
    """Returns the resource's name, and the source of a module that declares it."""
    inspector = sa.inspect(connection)
    if not inspector.has_table(name, schema):
        tables = [each for each in inspector.get_table_names(schema) if not each.startswith("hery_")]
        raise OptionsError(
            f'The database has no table "{name}".{suggestion(name, tables)} It has: {", ".join(tables) or "none"}.'
        )
    return _resource_name(name), _SourceWriter(Reflection(connection, name, schema), dialect_of(connection)).source()


def _identifier(name: str, taken: Collection[str] = ()) -> str:
    """Converts a database name, in any script, to a Python identifier that differs from those in `taken`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    text = "_".join("".join(char if char != "_" and f"a{char}".isidentifier() else " " for char in words).split())
    text = text or "column"
    if not text.isidentifier() or text.startswith("model_"):
        text = f"n_{text}"
    if keyword.iskeyword(text) or text in _RESERVED:
        text = f"{text}_value"
    headers = set(map(header_key, taken))
    numbered = (f"{text}_{n}" for n in range(2, len(taken) + 2))
    return next(each for each in (text, *numbered) if header_key(each) not in headers)


def _resource_name(table_name: str) -> str:
    """Converts a table's name to an ASCII identifier, as Dagster requires."""
    return _identifier(unicodedata.normalize("NFKD", table_name).encode("ascii", "ignore").decode() or "table")


def _may_be_null(column: Column) -> bool:
    return bool(column.nullable) and not column.primary_key


class _SourceWriter:
    def __init__(self, reflection: Reflection, dialect: Dialect) -> None:
        self._table, self._types = reflection.table, TypeSource(dialect.source_module or dialect.sqlalchemy.name)
        self._referred, self._live = reflection.referred, reflection.live
        self._keys: dict[Column, str] = {}
        for table in self._live:
            taken: list[str] = []
            for column in table.columns:
                taken.append(_identifier(column.name, taken))
            self._keys.update(zip(table.columns, taken, strict=True))

    def source(self) -> str:
        name, key = _resource_name(self._table.name), self._key()
        columns = [each for each in self._table.columns if each in set(key) or self._belongs_in_file(each)]
        lookups = {column: target for column in columns if (target := self._lookup_target(column)) is not None}
        fields = {column: self._field_name(column, column in lookups) for column in columns}
        schema = "".join(part.title() for part in name.split("_")) + "Row"
        tables = [line for each in self._live for line in self._table_source(each)]
        schema_lines = [self._field_source(fields[column], column, lookups.get(column)) for column in columns]

        key_names = ", ".join(string_literal(fields[column]) for column in key)
        arguments = [self._variable(self._table), schema, f"key={key_names}" if len(key) == 1 else f"key=({key_names})"]
        resource = [f"{name} = Resource(", *(f"    {argument}," for argument in arguments)]
        if lookups:
            entries = [self._lookup_source(fields[column], column, target) for column, target in lookups.items()]
            resource += ["    lookups={", *entries, "    },"]
        if name != self._table.name:
            resource.append(f"    name={string_literal(name)},")

        blocks = [
            [f'"""Imports and exports {name}. The application\'s own model and schema can take the place of these."""'],
            *self._import_blocks("Lookup, Resource" if lookups else "Resource"),
            ["metadata = sa.MetaData()", *tables],
            ["", f"class {schema}(BaseModel):", *schema_lines],
            ["", *resource, ")"],
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def _import_blocks(self, own_names: str) -> list[list[str]]:
        """Returns the groups of import statements, in isort's order."""
        dialects = {line for line in self._types.imports if "sqlalchemy" in line}
        return [
            sorted(self._types.imports - dialects, key=lambda line: (line.startswith("from"), line)),
            ["import sqlalchemy as sa", "from pydantic import BaseModel", *sorted(dialects)],
            [f"from hery_pipelines import {own_names}"],
        ]

    def _belongs_in_file(self, column: Column) -> bool:
        """Whether a file should have the column: not if only the database can fill it, or if it is a surrogate key."""
        always = self._live[self._table].columns[column.name].get("identity", {}).get("always")
        return column.computed is None and not always and not self._is_surrogate(column)

    def _is_surrogate(self, column: Column) -> bool:
        return column.primary_key and (self._table.autoincrement_column is column or column.server_default is not None)

    def _unique_sets(self, table: sa.Table) -> list[list[Column]]:
        by_name = {column.name: column for column in table.columns}
        return [[by_name[name] for name in names] for _, names in self._live[table].unique]

    def _key(self) -> list[Column]:
        """Chooses the key: the shortest natural key that is never null, or else the primary key, or any unique one."""
        usable = [
            columns
            for columns in self._unique_sets(self._table)
            if all(each.computed is None and query_codec(each).can_be_key for each in columns)
        ]
        if not usable:
            raise OptionsError(
                f"{self._table.name} has no primary key and no unique index, so its rows cannot be told apart. Add one."
            )

        def rank(columns: list[Column]) -> tuple[bool, bool, bool, int]:
            nullable = any(map(_may_be_null, columns))
            generated = any(each.server_default is not None or holds_uuids(each) for each in columns)
            return nullable, any(map(self._is_surrogate, columns)), generated, len(columns)

        return min(usable, key=rank)

    def _lookup_target(self, column: Column) -> Column | None:
        """Returns the parent's column to look up by, if it has one that is text, unique and never null."""
        if (referred := self._referred.get(column)) is None or holds_text(referred):
            return None
        candidates = [each[0] for each in self._unique_sets(referred.table) if len(each) == 1 and not each[0].nullable]
        candidates = [each for each in candidates if holds_text(each)]
        return min(candidates, key=lambda each: each.name.lower() not in _NAMING_COLUMNS, default=None)

    def _field_name(self, column: Column, is_lookup: bool) -> str:
        key, others = self._keys[column], {self._keys[each] for each in self._table.columns}
        names = (key.removesuffix("_id"), f"{key}_name") if is_lookup else ()
        return next((name for name in names if name not in others and name == _identifier(name)), key)

    def _variable(self, table: sa.Table) -> str:
        return f"{_identifier(table.fullname)}_table"

    def _table_source(self, table: sa.Table) -> Iterator[str]:
        yield from (f"{self._variable(table)} = sa.Table(", f"    {string_literal(table.name)},", "    metadata,")
        for column in table.columns:
            yield f"    sa.Column({', '.join(self._column_arguments(column, self._live[table]))}),"
        for columns in self._unique_sets(table):
            if len(columns) > 1 and set(columns) != set(table.primary_key):
                yield f"    sa.UniqueConstraint({', '.join(string_literal(self._keys[each]) for each in columns)}),"
        if table.schema:
            yield f"    schema={string_literal(table.schema)},"
        yield ")"

    def _column_arguments(self, column: Column, live: ReflectedTable) -> Iterator[str]:
        yield from (string_literal(column.name), self._types.column_type(column))
        if (referred := self._referred.get(column)) is not None:
            yield f"sa.ForeignKey({string_literal(f'{referred.table.fullname}.{self._keys[referred]}')})"
        if column.computed is not None:
            yield f"sa.Computed({string_literal(str(column.computed.sqltext))})"
        if self._keys[column] != column.name:
            yield f"key={string_literal(self._keys[column])}"
        if column.primary_key:
            yield "primary_key=True"
            if len(column.table.primary_key) == 1 and holds_integers(column) and not column.autoincrement:
                yield "autoincrement=False"
        elif not column.nullable:
            yield "nullable=False"
        if not column.primary_key and any(names == [column.name] for _, names in live.unique):
            yield "unique=True"
        if column.server_default is not None and column.computed is None and not column.autoincrement:
            default = live.columns[column.name]["default"]
            call = f"literal_column({string_literal(default)})" if default else "FetchedValue()"
            yield f"server_default=sa.{call}"

    def _field_source(self, name: str, column: Column, target: Column | None) -> str:
        annotation = self._types.annotation(column if target is None else target)
        has_default = column.server_default is not None or self._is_surrogate(column)
        if not (has_default or _may_be_null(column)):
            return f"    {name}: {annotation}"
        return f"    {name}: Any = None" if annotation == "Any" else f"    {name}: {annotation} | None = None"

    def _lookup_source(self, name: str, column: Column, target: Column) -> str:
        siblings = [each for each, referred in self._referred.items() if referred.table is target.table]
        via = f", via={string_literal(self._keys[column])}" if len(siblings) > 1 else ""
        key = self._keys[target]
        attribute = f"[{string_literal(key)}]" if hasattr(sa.ColumnCollection, key) else f".{key}"
        column_source = f"{self._variable(target.table)}.c{attribute}"
        return f"        {string_literal(name)}: Lookup({column_source}, create=False{via}),"
