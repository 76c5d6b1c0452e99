"""The Dagster resource that gives jobs, assets and sensors the application's database."""

import re
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from typing import Self

import dagster as dg
import sqlalchemy as sa
from pydantic import Field, PrivateAttr

from hery_pipelines.database.connection import URL_VARIABLE
from hery_pipelines.database.engines import create_tables_if_embedded, open_engine
from hery_pipelines.errors import OptionsError
from hery_pipelines.orchestration.liveness import run_lock
from hery_pipelines.registry import Registry

DATABASE = "hery_database"


class HeryDatabase(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The application's database. Its URL is read from an environment variable, so no config or log holds it."""

    url_variable: str = Field(default=URL_VARIABLE, description="The environment variable that holds the URL.")
    _engine: sa.Engine = PrivateAttr()

    def __init__(self, *, url_variable: str = URL_VARIABLE) -> None:
        if isinstance(url_variable, dg.EnvVar) or not re.fullmatch(r"\w+", url_variable):
            raise OptionsError('url_variable takes the name of an environment variable, such as "DATABASE_URL".')
        super().__init__(url_variable=url_variable)  # type: ignore[call-arg]

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Generator[Self, None, None]:
        with ExitStack() as stack:
            if context.run is not None:
                stack.enter_context(run_lock(context.run.run_id))
            self._engine = stack.enter_context(open_engine(variable=self.url_variable))
            yield self

    @property
    def engine(self) -> sa.Engine:
        return self._engine


def engine_for(database: HeryDatabase, registry: Registry) -> sa.Engine:
    """Returns the engine, after creating the declared tables if the database is the embedded one."""
    create_tables_if_embedded(database.engine, registry, database.url_variable)
    return database.engine
