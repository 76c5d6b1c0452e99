"""Writes the source of a declaration for a table that is already in the database."""

import json
import keyword
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.dialects import postgresql
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.select import Kind, type_of_column
from hery_pipelines.database.dialects import mysql
from hery_pipelines.database.reflection import ReflectedTable
from hery_pipelines.errors import OptionsError
from hery_pipelines.mapping.model import ERRORS_COLUMN, Column, header_key
from hery_pipelines.messages import suggestion
from hery_pipelines.scaffold.reflect import Reflection

_ANNOTATIONS: dict[Kind, tuple[str, str | None]] = {
    "text": ("str", None),
    "integer": ("int", None),
    "float": ("float", None),
    "boolean": ("bool", None),
    "binary": ("bytes", None),
    "decimal": ("Decimal", "from decimal import Decimal"),
    "date": ("dt.date", "import datetime as dt"),
    "datetime": ("dt.datetime", "import datetime as dt"),
    "time": ("dt.time", "import datetime as dt"),
    "duration": ("dt.timedelta", "import datetime as dt"),
    "uuid": ("UUID", "from uuid import UUID"),
    "json": ("Any", "from typing import Any"),
    "any": ("str", None),
}
_USED_BY_THE_SOURCE = ("str", "int", "float", "bool", "bytes", "dt", "sa", "metadata", "postgresql", "mysql")
_TAKEN = {*_USED_BY_THE_SOURCE, ERRORS_COLUMN, *dir(BaseModel)}
_NAMING_COLUMNS = ("name", "code", "title", "label", "slug", "email")


def generate_declaration(connection: sa.Connection, name: str, schema: str | None = None) -> tuple[str, str]:
    """The resource's name, and the source of a module that declares it."""
    inspector = sa.inspect(connection)
    if not inspector.has_table(name, schema):
        tables = [each for each in inspector.get_table_names(schema) if not each.startswith("hery_")]
        raise OptionsError(
            f'The database has no table "{name}".{suggestion(name, tables)} It has: {", ".join(tables) or "none"}.'
        )
    return _resource_name(name), _Draft(Reflection(connection, name, schema), connection.dialect).source()


def _identifier(name: str, taken: Collection[str] = ()) -> str:
    """A name in the database as Python would spell it, in whatever script, and unlike those that are taken."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    text = "_".join("".join(char if char != "_" and f"a{char}".isidentifier() else " " for char in words).split())
    text = text or "column"
    if not text.isidentifier() or text.startswith("model_"):
        text = f"n_{text}"
    if keyword.iskeyword(text) or text in _TAKEN:
        text = f"{text}_value"
    headers = set(map(header_key, taken))
    numbered = (f"{text}_{n}" for n in range(2, len(taken) + 2))
    return next(each for each in (text, *numbered) if header_key(each) not in headers)


def _resource_name(table_name: str) -> str:
    """In ASCII, as Dagster needs it."""
    return _identifier(unicodedata.normalize("NFKD", table_name).encode("ascii", "ignore").decode() or "table")


def _text(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


class _Draft:
    def __init__(self, reflection: Reflection, dialect: sa.Dialect) -> None:
        self._table, self._dialect = reflection.table, dialect
        self._referred, self._live = reflection.referred, reflection.live
        self._keys: dict[Column, str] = {}
        for table in self._live:
            taken: list[str] = []
            for column in table.columns:
                taken.append(_identifier(column.name, taken))
            self._keys.update(zip(table.columns, taken, strict=True))
        self._imports: set[str] = set()

    def source(self) -> str:
        name, key = _resource_name(self._table.name), self._key()
        columns = [each for each in self._table.columns if each in set(key) or self._is_for_people(each)]
        lookups = {column: target for column in columns if (target := self._target(column)) is not None}
        fields = {column: self._field_name(column, column in lookups) for column in columns}
        schema = "".join(part.title() for part in name.split("_")) + "Row"
        tables = [line for each in self._live for line in self._table_source(each)]
        schema_lines = [self._field(fields[column], column, lookups.get(column)) for column in columns]

        key_names = ", ".join(_text(fields[column]) for column in key)
        arguments = [self._variable(self._table), schema, f"key={key_names}" if len(key) == 1 else f"key=({key_names})"]
        resource = [f"{name} = Resource(", *(f"    {argument}," for argument in arguments)]
        if lookups:
            entries = [self._lookup(fields[column], column, target) for column, target in lookups.items()]
            resource += ["    lookups={", *entries, "    },"]
        if name != self._table.name:
            resource.append(f"    name={_text(name)},")

        blocks = [
            [f'"""Imports and exports {name}. The application\'s own model and schema can take the place of these."""'],
            *self._import_blocks("Lookup, Resource" if lookups else "Resource"),
            ["metadata = sa.MetaData()", *tables],
            ["", f"class {schema}(BaseModel):", *schema_lines],
            ["", *resource, ")"],
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def _import_blocks(self, own_names: str) -> list[list[str]]:
        """In the order that isort keeps."""
        dialects = {line for line in self._imports if "sqlalchemy" in line}
        return [
            sorted(self._imports - dialects, key=lambda line: (line.startswith("from"), line)),
            ["import sqlalchemy as sa", "from pydantic import BaseModel", *sorted(dialects)],
            [f"from hery_pipelines import {own_names}"],
        ]

    def _is_for_people(self, column: Column) -> bool:
        """Whether a file should have it: not if only the database can fill it, or if it means nothing outside."""
        always = self._live[self._table].columns[column.name].get("identity", {}).get("always")
        return column.computed is None and not always and not self._is_surrogate(column)

    def _is_surrogate(self, column: Column) -> bool:
        return column.primary_key and (self._table.autoincrement_column is column or column.server_default is not None)

    def _unique_sets(self, table: sa.Table) -> list[list[Column]]:
        by_name = {column.name: column for column in table.columns}
        return [[by_name[name] for name in names] for _, names in self._live[table].unique]

    def _key(self) -> list[Column]:
        """The shortest natural key that every row has; or else the primary key; or else any unique one."""
        usable = [
            columns
            for columns in self._unique_sets(self._table)
            if all(each.computed is None and type_of_column(each.type).kind != "json" for each in columns)
        ]
        if not usable:
            raise OptionsError(
                f"{self._table.name} has no primary key and no unique index, so its rows cannot be told apart. Add one."
            )

        def unfitness(columns: list[Column]) -> tuple[bool, bool, bool, int]:
            gaps = any(each.nullable and not each.primary_key for each in columns)
            generated = any(
                each.server_default is not None or type_of_column(each.type).kind == "uuid" for each in columns
            )
            return gaps, any(map(self._is_surrogate, columns)), generated, len(columns)

        return min(usable, key=unfitness)

    def _target(self, column: Column) -> Column | None:
        """The parent's column that names its rows for certain: text, unique and never null."""
        if (referred := self._referred.get(column)) is None or type_of_column(referred.type).kind == "text":
            return None
        naming = [each[0] for each in self._unique_sets(referred.table) if len(each) == 1 and not each[0].nullable]
        naming = [each for each in naming if type_of_column(each.type).kind == "text"]
        return min(naming, key=lambda each: each.name.lower() not in _NAMING_COLUMNS, default=None)

    def _field_name(self, column: Column, is_lookup: bool) -> str:
        key, others = self._keys[column], {self._keys[each] for each in self._table.columns}
        names = (key.removesuffix("_id"), f"{key}_name") if is_lookup else ()
        return next((name for name in names if name not in others and name == _identifier(name)), key)

    def _variable(self, table: sa.Table) -> str:
        return f"{_identifier(table.fullname)}_table"

    def _table_source(self, table: sa.Table) -> Iterator[str]:
        yield from (f"{self._variable(table)} = sa.Table(", f"    {_text(table.name)},", "    metadata,")
        for column in table.columns:
            yield f"    sa.Column({', '.join(self._column_arguments(column, self._live[table]))}),"
        for columns in self._unique_sets(table):
            if len(columns) > 1 and set(columns) != set(table.primary_key):
                yield f"    sa.UniqueConstraint({', '.join(_text(self._keys[each]) for each in columns)}),"
        yield from [f"    schema={_text(table.schema)},"] if table.schema else []
        yield ")"

    def _column_arguments(self, column: Column, live: ReflectedTable) -> Iterator[str]:
        yield from (_text(column.name), self._type_source(column.type))
        if (referred := self._referred.get(column)) is not None:
            yield f"sa.ForeignKey({_text(f'{referred.table.fullname}.{self._keys[referred]}')})"
        if column.computed is not None:
            yield f"sa.Computed({_text(str(column.computed.sqltext))})"
        if self._keys[column] != column.name:
            yield f"key={_text(self._keys[column])}"
        if column.primary_key:
            yield "primary_key=True"
            if len(column.table.primary_key) == 1 and isinstance(column.type, sa.Integer) and not column.autoincrement:
                yield "autoincrement=False"
        elif not column.nullable:
            yield "nullable=False"
        if not column.primary_key and any(names == [column.name] for _, names in live.unique):
            yield "unique=True"
        if column.server_default is not None and column.computed is None and not column.autoincrement:
            default = live.columns[column.name]["default"]
            yield f"server_default=sa.{f'literal_column({_text(default)})' if default else 'FetchedValue()'}"

    def _type_source(self, column_type: TypeEngine[Any]) -> str:
        if isinstance(column_type, sa.Enum):
            schema = f", schema={_text(column_type.schema)}" if column_type.schema else ""
            choices = ", ".join(map(_text, column_type.enums))
            return f"sa.Enum({choices}, name={_text(column_type.name or 'choice')}{schema})"
        if isinstance(column_type, sa.ARRAY):
            return f"sa.ARRAY({self._type_source(column_type.item_type)})"
        if isinstance(column_type, sa.types.NullType):
            return "sa.types.NullType()"
        if isinstance(column_type, sa.Double):
            return "sa.Double"  # MySQL's is reflected as a decimal of ten places, which would round an export.
        name = type(column_type).__name__
        if self._dialect.name in mysql.NAMES and any(getattr(column_type, each, None) for each in ("unsigned", "fsp")):
            # The generic type would hold less, and values that the column takes would be rejected.
            self._imports.add("from sqlalchemy.dialects import mysql")
            return f"mysql.{column_type!r}"
        if type(column_type) is not getattr(sa, name, None) and (
            name in ("JSONB", "CITEXT") or type_of_column(column_type).kind == "any"
        ):
            dialect = "mysql" if self._dialect.name in mysql.NAMES else self._dialect.name
            self._imports.add(f"from sqlalchemy.dialects import {dialect}")
            sized = isinstance(column_type, postgresql.BIT)
            return f"{dialect}.{column_type!r}" if sized else f"{dialect}.{name}()"
        generic = column_type if isinstance(column_type, sa.REAL | sa.CHAR) else column_type.as_generic()
        return "sa." + repr(generic).replace("'", '"').removesuffix("()")

    def _field(self, name: str, column: Column, target: Column | None) -> str:
        value_type = type_of_column((column if target is None else target).type)
        if value_type.kind == "choice":
            annotation, needed = f"Literal[{', '.join(map(_text, value_type.choices))}]", "from typing import Literal"
        else:
            annotation, needed = _ANNOTATIONS[value_type.kind][0], _ANNOTATIONS[value_type.kind][1] or ""
        self._imports.update([needed] if needed else [])
        optional = (
            column.server_default is not None
            or self._is_surrogate(column)
            or (column.nullable and not column.primary_key)
        )
        if not optional:
            return f"    {name}: {annotation}"
        return f"    {name}: Any = None" if annotation == "Any" else f"    {name}: {annotation} | None = None"

    def _lookup(self, name: str, column: Column, target: Column) -> str:
        siblings = [each for each, referred in self._referred.items() if referred.table is target.table]
        via = f", via={_text(self._keys[column])}" if len(siblings) > 1 else ""
        key = self._keys[target]
        attribute = f"[{_text(key)}]" if hasattr(sa.ColumnCollection, key) else f".{key}"
        return f"        {_text(name)}: Lookup({self._variable(target.table)}.c{attribute}, create=False{via}),"
