"""How many rows a resource has."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.connection import transaction
from hery_pipelines.database.scope import within
from hery_pipelines.fields import Binding


def count_rows(engine: sa.Engine, binding: Binding, scope: Mapping[str, Any]) -> int | None:
    """None if the table cannot be read, as when it has yet to be created."""
    query = sa.select(sa.func.count()).select_from(binding.table).where(*within(binding.table, scope))
    try:
        with transaction(engine) as connection:
            return connection.execute(query).scalar_one()
    except sa.exc.DBAPIError:
        return None
