"""Runs imports and exports inside the transaction of the caller's own connection or session."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.orm import SessionFactory
from hery_pipelines.errors import OptionsError
from hery_pipelines.mapping.model_code import session_events
from hery_pipelines.resource import Resource, mapping_of

Bind = sa.Engine | sa.Connection | Session | scoped_session[Any]
"""What the public functions take as `engine`."""

_OPTION, _SESSION_OPTION = "hery_connection", "hery_session"


def as_engine(bind: Bind, declaration: object = None) -> sa.Engine:
    """Returns an engine. For a connection or a session, it is one whose transactions are savepoints in theirs."""
    session = bind() if isinstance(bind, scoped_session) else bind if isinstance(bind, Session) else None
    if session is not None:
        mapper = mapping_of(declaration).model.mapper if isinstance(declaration, Resource) else None
        session.flush()
        bind = session.connection(bind_arguments={"mapper": mapper})
    if not isinstance(bind, sa.Engine | sa.Connection) or bind.dialect.is_async:
        raise OptionsError(
            "The engine must be a SQLAlchemy Engine, Connection or Session, and not an async one. "
            "In async code, make a plain engine with create_engine, and call this through asyncio.to_thread."
        )
    if isinstance(bind, sa.Engine):
        return bind
    if not bind.in_transaction():
        bind.begin()
    if dialect_of(bind).commits_each_statement(bind):  # There is no transaction to join.
        return bind.engine.execution_options(
            schema_translate_map=bind.get_execution_options().get("schema_translate_map")
        )
    return bind.engine.execution_options(**{_OPTION: bind, _SESSION_OPTION: session})


@contextmanager
def writing_through(bind: Bind, declaration: object = None) -> Iterator[sa.Engine]:
    """Yields `as_engine`, and afterwards has a session read its instances again."""
    engine = as_engine(bind, declaration)
    try:
        yield engine
    finally:
        if isinstance(bind, Session | scoped_session):
            bind.expire_all()


def callers_connection(engine: sa.Engine) -> sa.Connection | None:
    connection: sa.Connection | None = engine.get_execution_options().get(_OPTION)
    return connection


def session_factory(resource: Resource, engine: sa.Engine) -> SessionFactory | None:
    """Returns what makes sessions with listeners of their own: the resource's `orm`, or the caller's class."""
    given: Session | None = engine.get_execution_options().get(_SESSION_OPTION)
    if isinstance(resource.orm, sessionmaker):
        return partial(resource.orm, info=given.info) if given else resource.orm
    has_listeners = given and resource.orm is not False and mapping_of(resource).model.mapper and session_events(given)
    return partial(type(given), info=given.info) if given and has_listeners else None


def call_after_commit(connection: sa.Connection, due: Callable[[], Sequence[Callable[[], object]]]) -> None:
    """Calls functions once the caller has committed. `due` lists them, and runs just before the commit."""
    waiting = [due]

    def commit(_: sa.Connection) -> None:
        if waiting and (calls := waiting.pop()()):
            # SQLAlchemy has no event after a commit, so it is made here. Its own then finds nothing left to do.
            root = connection.dialect.loaded_dbapi.Error
            try:
                connection.dialect.do_commit(connection.connection)
            except root as error:
                raise sa.exc.DBAPIError.instance(None, None, error, root) from error
            for call in calls:
                call()

    sa.event.listen(connection, "commit", commit, once=True)
    sa.event.listen(connection, "rollback", lambda _: waiting.clear(), once=True)
