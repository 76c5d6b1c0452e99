"""Whatever the annotation, the column's type and the field's role: the values survive, or the declaration is refused.

A seeded sample runs by default. `ROUND_TRIPS=all` runs every combination.
"""

import csv
import enum
import io
import itertools
import os
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa
from decorators import Cents, Slug, decorator
from firm import table
from pydantic import AwareDatetime, BaseModel, create_model

from hery_pipelines import DeclarationError, Lookup, OptionsError, Resource, undo_import
from hery_pipelines.database.dialects.postgresql.dialect import PostgreSQL


class Colour(enum.Enum):
    RED = "red"
    BLUE = "Deep blue"


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


class Size(BaseModel):
    width: int


ID = "123e4567-e89b-12d3-a456-426614174000"
MOMENTS = ["2020-03-25", "2020-07-01 14:30:00.25", "2020-10-25T00:30:00Z", "2020-10-25 02:30:00+01:00"]
NUMBERS = ["0", "1", "-7", "12.5", "0.29", "12.349", "123456789.125"]
DOCUMENTS = ['["x", "y"]', '{"width": 1}', "[]"]
TEXTS = ["Big Corp", "007", "1", "12.5", "red", "true", "14:30:00", ID, "\\x00ff", "=1+1", *MOMENTS[:3], *DOCUMENTS[:1]]
CELLS = {
    "str": (str, TEXTS),
    "any": (Any, TEXTS),
    "int": (int, NUMBERS),
    "float": (float, NUMBERS),
    "decimal": (Decimal, NUMBERS),
    "bool": (bool, ["yes", "0"]),
    "date": (date, MOMENTS),
    "datetime": (datetime, MOMENTS),
    "aware": (AwareDatetime, MOMENTS),
    "time": (time, ["14:30", "00:00:00.5"]),
    "timedelta": (timedelta, ["26:30:00", "2:30:00.5"]),
    "uuid": (uuid.UUID, [ID, ID.upper().replace("1", "2")]),
    "bytes": (bytes, ["\\x00ff", "\\x61"]),
    "enum": (Colour, ["red", "BLUE"]),
    "int enum": (Level, ["0", "high"]),
    "literal": (Literal["red", "1"], ["red", "1"]),
    "list": (list[str], DOCUMENTS),
    "model": (Size, DOCUMENTS),
}
COLUMNS = {
    "text": sa.Text,
    "char": lambda: sa.CHAR(40),
    "integer": sa.Integer,
    "numeric": lambda: sa.Numeric(14, 3),
    "numeric as float": lambda: sa.Numeric(14, 3, asdecimal=False),
    "double": sa.Double,
    "boolean": sa.Boolean,
    "date": sa.Date,
    "datetime": sa.DateTime,
    "aware": lambda: sa.DateTime(timezone=True),
    "time": sa.Time,
    "interval": sa.Interval,
    "uuid": sa.Uuid,
    "uuid as text": lambda: sa.Uuid(as_uuid=False),
    "binary": sa.LargeBinary,
    "enum": lambda: sa.Enum(Colour),
    "int enum": lambda: sa.Enum(Level),
    "text enum": lambda: sa.Enum("red", "1", name="word"),
    "json": sa.JSON,
}
PARIS = ZoneInfo("Europe/Paris")
DECORATED = {
    "slug": (["str", "any"], Slug),
    "cents": (["decimal", "float", "int"], Cents),
    "utc on reading": (["datetime", "aware"], decorator(sa.DateTime, None, lambda each: each.replace(tzinfo=UTC))),
    "zone on reading": (["datetime", "aware"], decorator(sa.DateTime, None, lambda each: each.replace(tzinfo=PARIS))),
    "utc both ways": (
        ["datetime", "aware"],
        decorator(
            sa.DateTime, lambda each: each.astimezone(UTC).replace(tzinfo=None), lambda each: each.replace(tzinfo=UTC)
        ),
    ),
    "whole seconds": (["datetime"], decorator(sa.DateTime, lambda each: each.replace(microsecond=0))),
    "joined list": (["list"], decorator(sa.Text, "|".join, lambda text: text.split("|") if text else [])),
}
ROLES = ["plain", "key", "lookup", "scope"]


def cases():
    plain = list(itertools.product(CELLS, COLUMNS, ROLES))
    decorated = [(each, name, role) for name, (fitting, _) in DECORATED.items() for each in fitting for role in ROLES]
    if os.environ.get("ROUND_TRIPS") == "all":
        return plain + decorated
    chance = random.Random(1)
    usable = [each for each in chance.sample(plain, 100) if declare(*each)]
    return usable[:30] + [each for each in decorated if each[2] == "plain" or chance.random() < 0.2]


def declare(annotation, column, role):
    """Returns None if the declaration is refused."""
    value, metadata, arguments = sa.Column("value", (COLUMNS.get(column) or DECORATED[column][1])()), sa.MetaData(), {}
    if role == "lookup":
        arguments["lookups"] = {"value": Lookup(table(metadata, "parents", value).c.value)}
        value = sa.Column("value_id", sa.ForeignKey("parents.id"))
    things = table(metadata, "things", sa.Column("code", sa.String(9)), value)
    things.append_constraint(sa.UniqueConstraint("value" if role == "key" else "code")) if column != "json" else None
    schema = create_model("Thing", code=(str, ...), value=(CELLS[annotation][0], ...))
    try:
        return Resource(
            things, schema, key="value" if role == "key" else "code", scope=["value"] * (role == "scope"), **arguments
        )
    except DeclarationError as error:
        assert '"value"' in str(error)
        return None


def as_csv(cells):
    csv.writer(text := io.StringIO()).writerows([["code", "value"], *((f"c{n}", cell) for n, cell in enumerate(cells))])
    return text.getvalue()


def stored(app, resource):
    """As the database holds them, beneath the column's type."""
    joined = "parents" in resource.model.metadata.tables
    source = "things left join parents on parents.id = value_id" if joined else "things"
    value = "value" if app.engine.dialect.name == "sqlite" else "cast(value as text)"
    return app.sql(f"select code, {value} from {source} order by code")


def empty(app, resource):
    for each in reversed(resource.model.metadata.sorted_tables):
        app.sql(each.delete())


def scope_for(app, resource, cells):
    """The first cell that the scope column takes."""
    for cell in cells:
        try:
            return (
                {"scope": {"value": cell}}
                if app.load("code\nc\n", resource, scope={"value": cell}, dry_run=True).created
                else {}
            )
        except OptionsError:
            continue
    return None


@pytest.mark.parametrize(("annotation", "column", "role"), cases())
def test_values_survive_or_the_declaration_is_refused(app, annotation, column, role, monkeypatch):
    if (resource := declare(annotation, column, role)) is None:
        return
    resource.model.metadata.create_all(app.engine)
    cells = CELLS[annotation][1]
    file, options = ("code\nc0\nc1\n", scope_for(app, resource, cells)) if role == "scope" else (as_csv(cells), {})
    if role == "scope" and not options:
        return  # No value of this annotation is a value of the scope, and the caller was told so.
    first = app.load(file, resource, **options)
    rows = stored(app, resource)
    assert len(rows) == first.created
    assert {each.code for each in first.errors} <= {"invalid", "ambiguous_value", "duplicate_key"}

    again = app.load(file, resource, **options)
    assert (again.unchanged, again.rejected, stored(app, resource)) == (first.created, first.rejected, rows)

    if role in ("plain", "lookup"):
        changed = app.load(as_csv(cells[1:] + cells[:1]), resource)
        assert (undo_import(resource, changed.id, app.engine).conflicts, stored(app, resource)) == ([], rows)

    for name in ("csv", "xlsx"):
        export = app.dump(resource, format=name, **options)
        assert app.load(export, resource, format=name, **options).unchanged == len(rows)
        empty(app, resource)
        assert (app.load(export, resource, format=name, **options).errors, stored(app, resource)) == ([], rows)

    if app.engine.dialect.name == "postgresql":
        export = app.dump(resource, **options)
        monkeypatch.setattr(PostgreSQL, "has_copy", False)
        assert app.dump(resource, **options) == export
        empty(app, resource)
        assert (app.load(file, resource, **options).errors, stored(app, resource)) == (first.errors, rows)
