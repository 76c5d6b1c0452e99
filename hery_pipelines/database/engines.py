"""Creates the engine for the database that the settings name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from hery_pipelines.database.connection import URL_VARIABLE
from hery_pipelines.database.dialects import dialect_class
from hery_pipelines.database.preflight import create_tables
from hery_pipelines.errors import OptionsError
from hery_pipelines.registry import Registry
from hery_pipelines.resource import mapping_of
from hery_pipelines.settings import load_settings

_POOLER_HINTS = ("prepare_threshold", "pgbouncer")
"""What a pooler's documentation adds to a URL to turn prepared statements off, which they are here anyway."""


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
    """Creates the application's missing tables, but only in the embedded database."""
    if not os.environ.get(variable):
        create_tables(engine, map(mapping_of, registry.resources))


def make_engine(url: str | None, variable: str = URL_VARIABLE) -> sa.Engine:
    """Returns an engine for `url`, or for the embedded database in `HERY_HOME` if `url` is None."""
    if url is None:
        home = load_settings().home
        home.mkdir(parents=True, exist_ok=True)
        engine = make_engine(sa.URL.create("sqlite", database=str(home / "app.db")).render_as_string())
        # So that a long export and an import do not lock each other out.
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute("pragma journal_mode = wal"))
        return engine
    try:
        parsed = sa.make_url(url)
        if parsed.drivername in ("postgres", "postgresql"):
            parsed = parsed.set(drivername="postgresql+psycopg")
        parsed = parsed.difference_update_query(_POOLER_HINTS)
        if parsed.get_dialect().is_async:
            remedy = f"Begin it with {parsed.get_backend_name()}://."
            raise OptionsError(f"{variable} names an async driver, and imports need a plain one. {remedy}")
        defaults = dialect_class(parsed.get_backend_name()).connect_args()
        arguments = {name: value for name, value in defaults.items() if name not in parsed.query}
        arguments |= {"prepare_threshold": None} if parsed.get_driver_name() == "psycopg" else {}
        return sa.create_engine(parsed, connect_args=arguments, pool_pre_ping=True, hide_parameters=True)
    except ImportError as error:
        raise OptionsError(f"The driver for {variable} is not installed. Install {error.name}.") from None
    except (sa.exc.ArgumentError, ValueError):
        # The library's own message may quote the password.
        example = "postgresql://user:password@host/name"
        raise OptionsError(f"{variable} is not a database URL. Write it as {example}.") from None
