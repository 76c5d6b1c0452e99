"""Imports files into a table with a column of every kind, in a process whose time and memory are capped."""

import enum
import io
import resource
import signal
import traceback
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sa
from faults.children import Child, engine_at
from pydantic import AwareDatetime, create_model
from sqlalchemy.orm import registry, relationship

from hery_pipelines import ImportOptions, Lookup, Resource, import_file, stream_export

CPU_SECONDS = 30
MEGABYTES = 400
"""Of address space, beyond what the process has when it starts."""


class Size(enum.Enum):
    SMALL = "s"
    EXTRA_LARGE = "xl"


KINDS = {
    "text": (sa.Text, str),
    "integer": (sa.BigInteger, int),
    "decimal": (sa.Numeric(14, 4), Decimal),
    "float": (sa.Double, float),
    "boolean": (sa.Boolean, bool),
    "date": (sa.Date, date),
    "moment": (sa.DateTime, datetime),
    "zoned": (sa.DateTime(timezone=True), AwareDatetime),
    "time": (sa.Time, time),
    "duration": (sa.Interval, timedelta),
    "uuid": (sa.Uuid, uuid.UUID),
    "choice": (sa.Enum(Size), Size),
    "document": (sa.JSON(none_as_null=True), Any),
    "binary": (sa.LargeBinary, bytes),
}

metadata = sa.MetaData()
groups, tags = (
    sa.Table(name, metadata, sa.Column("id", sa.Integer, primary_key=True), sa.Column("name", sa.String(50)))
    for name in ("groups", "tags")
)
things = sa.Table(
    "things",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("key", sa.Text, unique=True),
    sa.Column("group_id", sa.ForeignKey(groups.c.id)),
    *(sa.Column(name, column_type) for name, (column_type, _) in KINDS.items()),
)
tagged = sa.Table(
    "tagged",
    metadata,
    sa.Column("thing_id", sa.ForeignKey(things.c.id), primary_key=True),
    sa.Column("tag_id", sa.ForeignKey(tags.c.id), primary_key=True),
)
Thing, Tag, _mapped = type("Thing", (), {}), type("Tag", (), {}), registry(metadata=metadata)
_mapped.map_imperatively(Tag, tags)
_mapped.map_imperatively(Thing, things, properties={"tags": relationship(Tag, secondary=tagged)})

_fields = {name: (annotation | None, None) for name, (_, annotation) in KINDS.items()}
_schema = create_model("ThingIn", key=(str, ...), group=(str | None, None), tags=(list[str], []), **_fields)
everything = Resource(Thing, _schema, key="key", lookups={"group": Lookup(groups.c.name), "tags": Lookup(tags.c.name)})


def _judge(engine, data, options):
    """Returns the outcome, once it has been held against the database and its own files."""

    def load(content):
        return import_file(everything, io.BytesIO(content), engine, ImportOptions(**options))

    with engine.begin() as connection:
        for table in reversed(metadata.sorted_tables):
            connection.execute(table.delete())
    outcome = load(data)
    with engine.connect() as connection:
        stored = connection.scalar(sa.select(sa.func.count()).select_from(things))
    assert outcome.status in ("completed", "refused")
    assert stored == outcome.created == outcome.total - outcome.rejected
    assert outcome.error_count >= (1 if outcome.status == "refused" else outcome.rejected)
    if outcome.rejected_file:
        options = options | {"dry_run": True}
        again = load(Path(outcome.rejected_file).read_bytes())
        assert (again.status, again.total) == ("completed", outcome.rejected), again.errors[:1]
    if stored:
        options = {}
        again = load(b"".join(stream_export(everything, engine)))
        assert again.unchanged == stored, (again.errors[:2], again.changes[:2])
    return outcome


def _serve(pipe, url):
    limit = psutil.Process().memory_info().vms + MEGABYTES * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    with engine_at(url) as engine:
        metadata.create_all(engine)
        while True:
            data, options = pipe.recv()
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Its signal ends the process.
            try:
                pipe.send(_judge(engine, data, options))
            except Exception:
                pipe.send(traceback.format_exc())


class Capped(Child):
    def __init__(self, url):
        super().__init__(_serve, url)

    def load(self, data, **options):
        self.pipe.send((data, options))
        result = next(self.messages(), f"The process died, as it does after {CPU_SECONDS} seconds of CPU time.")
        if isinstance(result, str):
            Path("finding").write_bytes(data)
            raise AssertionError(f"{Path('finding').resolve()} with {options}:\n{result}")
        return result
