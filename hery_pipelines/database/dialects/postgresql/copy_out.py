"""Has PostgreSQL write a query's rows as delimited text, byte for byte as the CSV writer would."""

import selectors
import uuid
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple, Self

import psycopg
import sqlalchemy as sa

from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.codecs.codec import Codec
from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.decorated import converts_results, undecorated
from hery_pipelines.database.dialects.postgresql.text_format import driver_cursor, is_formatted_as_declared
from hery_pipelines.database.names import unescape_percent
from hery_pipelines.formats.cell_text import NEEDS_ESCAPE, cell_text, escape_formula
from hery_pipelines.formats.csv import DELIMITERS
from hery_pipelines.sql_types import Expression, Select

CHUNK_SIZE = 256 * 1024
POLL_SECONDS = 0.1
"""The longest wait on the socket. Bytes that TLS has already buffered would not end the wait."""


class Chunk(NamedTuple):
    rows: int
    text: bytes


class CopyOut:
    """A query that is rewritten to give each cell's text."""

    def __init__(self, query: Select, delimiter: str, marker: str) -> None:
        self._query, self._delimiter, self._marker = query, delimiter, marker.encode()

    @classmethod
    def plan(
        cls, connection: sa.Connection, query: Select, codecs: Sequence[Codec], delimiter: str, escape: bool
    ) -> Self | None:
        """Rewrites a query for COPY. Returns None unless PostgreSQL can format every column as the CSV writer does."""
        if len(codecs) < 2 or delimiter not in DELIMITERS:  # COPY and the writer quote a row's only cell differently.
            return None
        # COPY quotes no cell for a leading space, but does for a line break. This one is taken out again.
        marker = f"{uuid.uuid4().hex}\n"
        pairs = zip(codecs, query.selected_columns, strict=True)
        columns = [_cell_expression(codec, column, delimiter, escape, marker) for codec, column in pairs]
        if any(column is None for column in columns) or not _is_as_declared(connection, query):
            return None
        return cls(query.with_only_columns(*(each for each in columns if each is not None)), delimiter, marker)

    def chunks(self, connection: sa.Connection) -> Generator[Chunk, None, None]:
        with driver_cursor(connection) as cursor:
            # The one statement lasts as long as the download.
            cursor.execute("select set_config('jit', 'off', true), set_config('statement_timeout', '0', true)")
            translation = connection.get_execution_options().get("schema_translate_map")
            compiled = self._query.compile(
                connection, schema_translate_map=translation, render_schema_translate=bool(translation)
            )
            state = compiled.construct_expanded_state()
            processors = {
                name: bind.type.dialect_impl(connection.dialect).bind_processor(connection.dialect)
                for bind, name in compiled.bind_names.items()
            } | dict(state.processors)
            parameters = {
                name: process(value) if (process := processors.get(name)) else value
                for name, value in state.parameters.items()
            }
            statement = f"copy ({state.statement}) to stdout (format csv, delimiter '{self._delimiter}')"
            with cursor.copy(statement if parameters else unescape_percent(statement, connection), parameters):
                for lines in _lines(cursor.connection):
                    yield Chunk(len(lines), (b"\r\n".join(lines) + b"\r\n").replace(self._marker, b""))


def _is_as_declared(connection: sa.Connection, query: Select) -> bool:
    with connection.execute(query.limit(0)) as result:
        codes: list[Any] = [each[1] for each in result.cursor.description]
    return all(map(is_formatted_as_declared, query.selected_columns, codes))


def _lines(driver: Any) -> Iterator[list[bytes]]:
    """Yields COPY's lines in chunks. It uses libpq directly, since psycopg's iterator is slower than the server."""
    server, lines = driver.pgconn, []
    receive, size, measured = server.get_copy_data, 0, 0
    with selectors.DefaultSelector() as selector:
        selector.register(server.socket, selectors.EVENT_READ)
        # If libpq itself waited, no other thread of this process would run meanwhile.
        while (message := receive(1))[0] >= 0:
            if message[0]:
                lines.append(message[1][:-1])
                continue
            size, measured = size + sum(map(len, lines[measured:])), len(lines)
            if size >= CHUNK_SIZE:
                yield lines
                lines, size, measured = [], 0, 0
            selector.select(POLL_SECONDS)
            server.consume_input()
    for result in list(iter(server.get_result, None)):
        if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
            raise psycopg.DatabaseError(result.get_error_message())
    if lines:
        yield lines


def _cell_expression(codec: Codec, column: Expression, delimiter: str, escape: bool, marker: str) -> Expression | None:
    stored, plain = type_of_column(column.type), undecorated(column.type)
    is_read_as_other = stored.kind == "boolean" and codec.value_type.kind != "boolean"
    is_read_as_other |= stored.kind == "decimal" and codec.value_type.kind == "choice"
    if codec.separator or converts_results(column.type) or is_read_as_other:
        return None
    if stored.kind == "text":
        return _as_text(column, escape, marker)
    if stored.kind == "boolean":
        return sa.cast(column, sa.Text)
    if stored.kind == "decimal" and getattr(plain, "asdecimal", False) and delimiter != ";":
        return column
    if stored.kind == "datetime" and (stored.aware or not codec.value_type.aware):
        moment = sa.func.timezone("UTC", column) if stored.aware else column
        text = sa.func.replace(sa.func.to_char(moment, "YYYY-MM-DD HH24:MI:SS.US"), ".000000", "", type_=sa.Text)
        return sa.func.coalesce(text + "+00:00" * stored.aware, sa.cast(column, sa.Text))  # Infinity has no digits.
    if stored.kind == "choice" and all(isinstance(to_cell(each), str) for each in stored.choices):
        texts = {each: cell_text(to_cell(each)) for each in stored.choices}
        cases = [
            (column == each, marker * text.startswith(" ") + (escape_formula(text) if escape else text))
            for each, text in texts.items()
        ]
        return sa.func.nullif(sa.case(*cases, else_=sa.cast(column, sa.Text)), "")
    return column if stored.kind in ("integer", "date") or getattr(plain, "native_uuid", False) else None


def _as_text(column: Expression, escape: bool, marker: str) -> Expression:
    """Selects a text cell. The first character decides most cases, since a pattern per cell would double the time."""
    text = sa.cast(column, sa.Text).collate("C")  # A collation that ignores case supports no patterns.
    rare = [(text == "", sa.null()), (text.startswith(" "), marker + text)]
    rare += [(text.regexp_match(f"^(?:{NEEDS_ESCAPE.pattern})"), "'" + text)] * escape
    first = sa.func.ascii(text)
    return sa.case((first > ord("@"), text), (first.between(ord("0"), ord("9")), text), *rare, else_=text)
