"""Stands for the application's own way to its database, which an Importable or an Exportable uses."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa


@contextmanager
def connect() -> Iterator[sa.Connection]:
    url = os.environ.get("HERY_DATABASE_URL") or f"sqlite:///{os.environ.get('HERY_HOME') or '.hery'}/app.db"
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        yield connection
