"""Other loaders on the same rows. Each function sets its loader up, and returns the part that is timed.

django-import-export gets the file with names, as this importer does. The others have no lookups, so they get the
file whose names are already ids.
"""

import csv
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from benchmarks.contacts import COLUMNS, HEADER

Work = Callable[[], Any]

BATCH = 5000


def pandas_to_sql(engine: sa.Engine, path: str) -> Work:
    import pandas

    def work() -> None:
        with engine.begin() as connection:
            for frame in pandas.read_csv(path, dtype={"phone": str}, parse_dates=["birthday"], chunksize=BATCH):
                frame.to_sql("contacts", connection, if_exists="append", index=False)

    return work


def pgloader(engine: sa.Engine, path: str) -> Work:
    folder, names = Path(tempfile.mkdtemp(dir=Path(path).parent)), ", ".join(COLUMNS)
    (folder / "load").write_text(
        f"load csv from '{path}' with encoding utf-8 ({names})"
        f" into {engine.url.set(drivername='postgresql')} target table contacts ({names})"
        " with skip header = 1, fields optionally enclosed by '\"', fields escaped by double-quote,"
        " fields terminated by ',';"
    )
    command = ["pgloader", "--quiet", "--root-dir", str(folder), str(folder / "load")]
    return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL).returncode


def dlt_merge(engine: sa.Engine, path: str) -> Work:
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    os.environ["DLT_DATA_DIR"] = folder = tempfile.mkdtemp(dir=Path(path).parent)
    import dlt

    def rows() -> Iterator[list[dict[str, str | None]]]:
        with Path(path).open(encoding="utf-8", newline="") as file:
            reader = csv.DictReader(file)
            while batch := [{name: cell or None for name, cell in row.items()} for row in islice(reader, BATCH)]:
                yield batch

    types = {"group_id": "bigint", "company_id": "bigint", "birthday": "date", "balance": "decimal"}
    columns: Any = {name: {"data_type": kind} for name, kind in types.items()}
    url = engine.url.set(drivername="postgresql", password="unused")  # dlt insists on one.
    destination = dlt.destinations.postgres(url.render_as_string(hide_password=False))
    pipeline = dlt.pipeline("contacts", pipelines_dir=folder, destination=destination, dataset_name="dlt")
    options: Any = {"write_disposition": "merge", "primary_key": "email", "loader_file_format": "csv"}
    return lambda: bool(pipeline.run(rows(), table_name="contacts", columns=columns, **options))


def django_default(engine: sa.Engine, path: str) -> Work:
    return _django(engine, path, tuned=False)


def django_tuned(engine: sa.Engine, path: str) -> Work:
    return _django(engine, path, tuned=True)


def _django(engine: sa.Engine, path: str, tuned: bool) -> Work:
    import django
    from django.conf import settings

    url = engine.url
    place = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **place}}, INSTALLED_APPS=[__package__]
    )
    django.setup()
    import tablib
    from django.db import models
    from import_export import fields, instance_loaders, resources, widgets

    def model(name: str, table: str, /, **columns: Any) -> Any:
        meta = type("Meta", (), {"app_label": __package__, "db_table": table})
        return type(name, (models.Model,), {"__module__": __name__, "Meta": meta, **columns})

    def widget(parent: Any) -> Any:
        found = widgets.ForeignKeyWidget(parent, "name")
        if tuned:
            by_name = {each.name: each for each in parent.objects.all()}
            found.clean = lambda value, *_, **__: by_name[value]
        return found

    parents = {"group": model("Group", "groups", name=models.TextField())}
    parents["company"] = model("Company", "companies", name=models.TextField())
    contact = model(
        "Contact",
        "contacts",
        **{name: models.TextField(null=True) for name in ("email", "first_name", "last_name", "phone", "notes")},
        **{name: models.ForeignKey(parent, models.PROTECT) for name, parent in parents.items()},
        birthday=models.DateField(),
        balance=models.DecimalField(max_digits=12, decimal_places=2),
    )
    options = {"model": contact, "fields": HEADER, "import_id_fields": ["email"]}
    if tuned:
        options |= {"use_bulk": True, "batch_size": BATCH, "skip_diff": True}
        options["instance_loader_class"] = instance_loaders.CachedInstanceLoader
    lookups = {name: fields.Field(name, name, widget(parent)) for name, parent in parents.items()}
    resource = type("Contacts", (resources.ModelResource,), {"Meta": type("Meta", (), options), **lookups})

    def work() -> None:
        with Path(path).open(encoding="utf-8", newline="") as file:
            resource().import_data(tablib.Dataset().load(file, format="csv"), raise_errors=True)

    return work
