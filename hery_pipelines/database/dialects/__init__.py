"""What differs from one database to another. No other code asks which database it is."""

import sqlalchemy as sa

from hery_pipelines.database.dialects.base import Dialect
from hery_pipelines.database.dialects.mysql import MySQL
from hery_pipelines.database.dialects.postgresql.dialect import PostgreSQL
from hery_pipelines.database.dialects.sqlite import SQLite

_DIALECTS: dict[str, type[Dialect]] = {"postgresql": PostgreSQL, "sqlite": SQLite, "mysql": MySQL, "mariadb": MySQL}


def dialect_class(name: str) -> type[Dialect]:
    return _DIALECTS.get(name, Dialect)


def dialect_of(bind: sa.Connection | sa.Engine) -> Dialect:
    return dialect_class(bind.dialect.name)(bind.dialect)
