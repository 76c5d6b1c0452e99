"""Keeps a person's choices with the import that they were made for, where pruning leaves them."""

from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.database.connection import with_retry
from hery_pipelines.ledger.tables import IMPORTS, decode_document, encode_document
from hery_pipelines.sql_types import Expression

MAX_REMEMBERED = 100
"""How many kinds of file are remembered for one resource and scope."""


def _of(resource: str, scope_key: str | None) -> list[Expression]:
    return [IMPORTS.c.resource == resource, IMPORTS.c.scope_key == scope_key, IMPORTS.c.headers_key.is_not(None)]


def read_choices(engine: sa.Engine, resource: str, scope_key: str | None) -> list[Any]:
    """Returns the remembered documents, the newest first."""
    query = sa.select(IMPORTS.c.choices).where(*_of(resource, scope_key)).order_by(IMPORTS.c.created_at.desc())
    return list(map(decode_document, with_retry(engine, lambda each: each.scalars(query.limit(MAX_REMEMBERED)).all())))


def replace_choices(
    engine: sa.Engine, resource: str, scope_key: str | None, headers_key: str, new: tuple[str, BaseModel] | None = None
) -> None:
    """Forgets the choices for these headers. `new` is an import's id, with the document to keep in their place."""

    def write(connection: sa.Connection) -> None:
        old = IMPORTS.update().where(*_of(resource, scope_key)).filter_by(headers_key=headers_key)
        connection.execute(old.values(headers_key=None, choices=None))
        if new:
            values = {"headers_key": headers_key, "choices": encode_document(new[1])}
            connection.execute(IMPORTS.update().filter_by(id=new[0]).values(values))

    with_retry(engine, write, writing=True)
