"""One PostgreSQL database that is emptied between tests, which is four times as quick as making a new one."""

import uuid
from contextlib import closing, contextmanager

import psycopg

# What emptying the schemas would leave behind.
_IS_ALTERED = """
select datacl is not null or exists (select from pg_default_acl) or exists (select from pg_event_trigger)
    or exists (select from pg_db_role_setting where setdatabase = pg_database.oid)
from pg_database where datname = current_database()
"""
_SCHEMAS = "select quote_ident(nspname) from pg_namespace where nspname !~ '^(pg_|information_schema)'"
_DISCONNECT = "select pg_terminate_backend(pid) from pg_stat_activity where datname = %s"


class ReusedDatabase:
    def __init__(self, server):
        self._server, self._spare = server, None

    @contextmanager
    def empty(self):
        """Yields its URL. Each use has a new name, after which tests can name their roles."""
        name, spare, self._spare = f"case_{uuid.uuid4().hex}", self._spare, None
        with self._connect("postgres") as admin:
            admin.execute(f"alter database {spare} rename to {name}" if spare else f"create database {name}")
        yield self._server.url.set(database=name)
        with self._connect("postgres") as admin:
            admin.execute(_DISCONNECT, [name])
            if self._clear(name):
                self._spare = name
            else:
                admin.execute(f"drop database {name} with (force)")

    def _clear(self, name):
        with self._connect(name) as connection:
            if connection.execute(_IS_ALTERED).fetchone()[0]:
                return False
            for (schema,) in connection.execute(_SCHEMAS).fetchall():
                connection.execute(f"drop schema {schema} cascade")
            connection.execute("create schema public; grant usage on schema public to public")
            return True

    def _connect(self, name):
        url = self._server.url
        return closing(psycopg.connect(host=url.host, port=url.port, user=url.username, dbname=name, autocommit=True))
