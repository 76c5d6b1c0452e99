"""Opens ORM sessions on an import's connection, and loads instances through them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from hery_pipelines.codecs.loading import loose_key_normaliser
from hery_pipelines.database.select import by_keys
from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.scope import Scope
from hery_pipelines.mapping.tables import ModelTables
from hery_pipelines.sql_types import Column, Key

SessionFactory = Callable[..., Session]


@contextmanager
def open_session(connection: sa.Connection, factory: SessionFactory = Session, **options: Any) -> Iterator[Session]:
    """Opens a session that works in this connection's transaction, and never commits it."""
    with factory(bind=connection, join_transaction_mode="rollback_only", **options) as session:

        def get_bind(*_: object, **__: object) -> sa.Engine:
            """Returns the engine, as the application's code expects. Once joined, the connection stands for it."""
            session.connection(bind_arguments={"bind": connection})
            return connection.engine

        session.get_bind = get_bind  # type: ignore[method-assign]  # The application's class may choose another engine.
        session.commit = session.flush  # type: ignore[method-assign]  # A commit would expire the instances.
        yield session


def load_instances(
    session: Session, model: ModelTables, columns: Sequence[Column], keys: Collection[Key], scope: Scope
) -> list[Any]:
    """Returns the instance that has each key in `columns`, or None. The application's own filters do not apply."""
    assert model.mapper is not None
    undeferred = (column for each in model.mapper.column_attrs if not each.deferred for column in each.columns)
    loaded = dict.fromkeys([*columns, *(column for column in undeferred if isinstance(column, sa.Column))])
    query = sa.select(*loaded).select_from(model.source).where(*model.rows_in(scope))
    attributes, normalise = [model.attributes[each] for each in columns], loose_key_normaliser
    instances = {}
    for condition, parameters in by_keys(session.connection(), columns, keys):
        statement = sa.select(model.mapper).from_statement(query.where(condition))
        for instance in session.scalars(statement, parameters).unique():
            instances[normalise([getattr(instance, name) for name in attributes])] = instance
    if len(instances) and any(normalise(key) not in instances for key in keys):  # A CHAR column pads its values.
        instances = {normalise(key, padded=True): each for key, each in instances.items()} | instances
    return [instances.get(normalise(key)) for key in keys]


def read_attributes(
    connection: sa.Connection, mapping: TableMapping, identities: Sequence[Key], names: Sequence[str]
) -> list[list[Any]]:
    """Reads properties of stored rows, as a column for each name. A getter that raises gives its exception."""

    def read(instance: Any, name: str) -> Any:
        try:
            return None if instance is None else getattr(instance, name)
        except sa.exc.DBAPIError:
            raise
        except Exception as error:
            return error.with_traceback(None)

    with open_session(connection, autoflush=False) as session:
        instances = load_instances(session, mapping.model, mapping.identity, identities, {})
        return [[read(each, name) for each in instances] for name in names]


class Sessions:
    """Opens the sessions of an import, and keeps their `after_commit` events back until the real commit."""

    def __init__(self, factory: SessionFactory) -> None:
        self.factory = factory
        self._flushed: list[Session] = []

    @contextmanager
    def writing(self, connection: sa.Connection) -> Iterator[Session]:
        """Yields a session, and flushes it as a commit would. Call it inside a savepoint."""
        savepoint = connection.get_nested_transaction()
        with open_session(connection, self.factory) as session:
            yield session
            if connection.get_nested_transaction() is not savepoint:
                raise DeclarationError(
                    "The application's code rolled the import's session back. It must raise instead."
                )
            session.dispatch.before_commit(session)
            session.flush()
            if session.dispatch.after_commit:
                self._flushed.append(session)

    @contextmanager
    def trial(self, connection: sa.Connection) -> Iterator[Session]:
        """Yields a session whose work is thrown away."""
        savepoint = connection.begin_nested()
        try:
            with open_session(connection, self.factory, autoflush=False) as session:
                yield session
        finally:
            if savepoint.is_active:
                savepoint.rollback()

    @contextmanager
    def detached(self, connection: sa.Connection) -> Iterator[Session]:
        """Yields a session that never flushes, for making instances of rows that are stored already."""
        with self.trial(connection) as session:
            vars(session).update(dict.fromkeys(("flush", "commit", "refresh"), lambda *_, **__: None))
            yield session

    @contextmanager
    def tentative(self) -> Iterator[None]:
        """Forgets the sessions of a block that fails, since its work is rolled back."""
        count = len(self._flushed)
        try:
            yield
        except BaseException:
            del self._flushed[count:]
            raise

    def take_commit_events(self) -> list[Callable[[], object]]:
        """Returns the calls that are due once the work so far is committed."""
        sessions, self._flushed = self._flushed, []
        return [partial(each.dispatch.after_commit, each) for each in sessions]
