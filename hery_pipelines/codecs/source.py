"""Writes the types of a live table as Python source, for `hery make`."""

import json
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.base import ANY
from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.types.choice import Choice
from hery_pipelines.sql_types import Column

_ANNOTATIONS: dict[str, tuple[str, str | None]] = {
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


class TypeSource:
    """Writes types as Python source, and collects the import statements that they need."""

    def __init__(self, dialect_module: str) -> None:
        self._module = dialect_module
        self.imports: set[str] = set()

    def annotation(self, column: Column) -> str:
        value_type = type_of_column(column.type)
        if isinstance(value_type, Choice):
            self.imports.add("from typing import Literal")
            return f"Literal[{', '.join(map(string_literal, value_type.choices))}]"
        annotation, needed = _ANNOTATIONS[value_type.kind]
        if needed:
            self.imports.add(needed)
        return annotation

    def column_type(self, column: Column) -> str:
        return self._type_source(column.type)

    def _type_source(self, column_type: TypeEngine[Any]) -> str:
        if isinstance(column_type, sa.Enum):
            schema = f", schema={string_literal(column_type.schema)}" if column_type.schema else ""
            choices = ", ".join(map(string_literal, column_type.enums))
            return f"sa.Enum({choices}, name={string_literal(column_type.name or 'choice')}{schema})"
        if isinstance(column_type, sa.ARRAY):
            return f"sa.ARRAY({self._type_source(column_type.item_type)})"
        if isinstance(column_type, sa.types.NullType):
            return "sa.types.NullType()"
        if isinstance(column_type, sa.Double):
            return "sa.Double"  # MySQL's is reflected as a decimal of ten places, which would round an export.
        name = type(column_type).__name__
        # The generic type would hold less, and values that the column takes would be rejected.
        is_wider = any(getattr(column_type, each, None) for each in ("unsigned", "fsp"))
        is_dialect_type = name in ("JSONB", "CITEXT") or type_of_column(column_type) == ANY
        if is_wider or (is_dialect_type and type(column_type) is not getattr(sa, name, None)):
            self.imports.add(f"from sqlalchemy.dialects import {self._module}")
            return f"{self._module}.{column_type!r}" if is_wider or name == "BIT" else f"{self._module}.{name}()"
        generic = column_type if isinstance(column_type, sa.REAL | sa.CHAR) else column_type.as_generic()
        return "sa." + repr(generic).replace("'", '"').removesuffix("()")


def reflected_type(reflected: ReflectedColumn) -> TypeEngine[Any]:
    """Returns a live column's type. For a PostgreSQL domain, that is the underlying type."""
    column_type = reflected["type"]
    while isinstance(column_type, postgresql.DOMAIN):
        column_type = column_type.data_type
    return column_type


def can_autoincrement(reflected: ReflectedColumn) -> bool:
    # SQLite does not report it, but autoincrements only a primary key of exactly this type.
    return reflected.get("autoincrement", type(reflected["type"]) is sa.INTEGER)


def string_literal(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
