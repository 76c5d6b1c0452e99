"""The database of a deployment, as its settings name it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from hery_pipelines.database.connection import URL_VARIABLE, make_engine
from hery_pipelines.database.preflight import create_tables
from hery_pipelines.errors import OptionsError
from hery_pipelines.registry import Registry
from hery_pipelines.resource import mapping_of


def configured_engine(variable: str = URL_VARIABLE) -> sa.Engine:
    url = os.environ.get(variable) or None
    if url is None and variable != URL_VARIABLE:
        raise OptionsError(f"{variable} is not set. Set it to the database's URL.")
    return make_engine(url, variable)


@contextmanager
def open_engine(registry: Registry | None = None, variable: str = URL_VARIABLE) -> Iterator[sa.Engine]:
    engine = configured_engine(variable)
    try:
        if registry is not None:
            create_tables_if_embedded(engine, registry, variable)
        yield engine
    finally:
        engine.dispose()


def create_tables_if_embedded(engine: sa.Engine, registry: Registry, variable: str = URL_VARIABLE) -> None:
    """Only in the embedded database are the application's tables created unasked."""
    if not os.environ.get(variable):
        create_tables(engine, map(mapping_of, registry.resources))
