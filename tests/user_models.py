"""A small model of users, to which a test adds code."""

import sqlalchemy as sa
from shop import new_base, schema

from hery_pipelines import (
    Resource,
)

OPTIONAL = (str | None, None)


def user_model(**members):
    """A model `User` with a unique e-mail address, a name and a search text, and these members too."""
    columns = {"email": sa.Column(sa.String(40), unique=True), "name": sa.Column(sa.Text), "search": sa.Column(sa.Text)}
    return type("User", (new_base(),), columns | members)


def users(model, **arguments):
    return Resource(model, schema(email=str, name=OPTIONAL), key="email", **arguments)
