"""A batch is limited in bytes, of the file's cells and of the stored rows that it reads."""

import pytest
import sqlalchemy as sa
from firm import schema, staff, table
from orders import HEAD, Base, orders
from shop import Shop, counts

from hery_pipelines import Resource, stream_export, undo_import
from hery_pipelines.ledger import checkpoints
from hery_pipelines.storage import chunking

LIMIT = 10_000
BODY = "x" * 3000


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    for module in ("storage.chunking", "database.raw.sizes", "importing.parse.stage"):
        monkeypatch.setattr(f"hery_pipelines.{module}.BATCH_BYTES", LIMIT)
    monkeypatch.setattr(chunking, "CHUNK_BYTES", LIMIT // 10)


@pytest.fixture
def documents(app):
    columns = (
        sa.Column("code", sa.String(9), unique=True),
        sa.Column("status", sa.String(9)),
        sa.Column("body", sa.Text),
    )
    (documents := table(sa.MetaData(), "documents", *columns)).create(app.engine)
    app.sql(documents.insert().values([{"code": f"d{n}", "body": BODY} for n in range(10)]))
    return Resource(documents, schema(code=str, status=str | None, body=str | None), key="code")


def rows_per_batch(app, outcome, count="accepted"):
    return [each.counts.rows[count] for each in checkpoints.batch_records(app.engine, outcome.id)]


def test_short_rows_that_match_large_ones_are_written_in_small_batches(app, documents):
    outcome = app.load("code,status\nnew,read\n" + "".join(f"d{n},read\n" for n in range(10)), documents)
    assert (counts(outcome), rows_per_batch(app, outcome)) == ((1, 10, 0, 0), [5, 4, 2])
    assert app.sql("select status, body, count(*) from documents where code <> 'new' group by 1, 2") == [
        ("read", BODY, 10)
    ]


def test_short_rows_that_match_no_large_ones_stay_in_one_batch(app, documents):
    outcome = app.load("code,status\n" + "".join(f"n{n},read\n" for n in range(10)), documents)
    assert rows_per_batch(app, outcome) == [10]


def test_sync_deletes_rows_with_a_large_undeclared_column_in_small_batches(app, documents):
    app.sql("alter table documents add scan text")
    app.sql("update documents set scan = body, body = null")
    outcome = app.load("code\nd0\n", documents, mode="sync", max_deleted=9)
    assert rows_per_batch(app, outcome, "deleted") == [0, 4, 4, 1]
    assert undo_import(documents, outcome.id, app.engine).restored == 9
    assert app.sql("select scan, count(*) from documents group by 1") == [(BODY, 10)]


def test_large_cells_make_small_batches(app, documents):
    outcome = app.load("code,body\n" + "".join(f"n{n},{BODY}\n" for n in range(20)), documents)
    assert rows_per_batch(app, outcome) == [7, 7, 6]


def test_items_of_lists_count_in_the_file_and_in_the_database(firm):
    skills = ",".join(f"s{n}" for n in range(25))
    first = firm.load("code,skills\n" + "".join(f'p{n},"{skills}"\n' for n in range(20)), staff)
    assert rows_per_batch(firm, first) == [14, 6]
    emptied = firm.load("code,skills\n" + "".join(f"p{n},\n" for n in range(5)), staff)
    assert (emptied.updated, rows_per_batch(firm, emptied)) == (5, [2, 2, 1])


def test_stored_children_count(app):
    Base.metadata.create_all(app.engine)
    app.load(HEAD + "".join(f"o{n % 4},Ann,s{n},1\n" for n in range(100)), orders())
    outcome = app.load("number,buyer\n" + "".join(f"o{n},Bo\n" for n in range(4)), orders())
    assert (outcome.updated, rows_per_batch(app, outcome)) == (4, [2, 2])


def test_export_reads_and_writes_large_rows_a_few_at_a_time(app, documents):
    app.sql("insert into documents (body) select one.body from documents one, documents two, documents three")
    sizes = list(map(len, stream_export(documents, app.engine)))
    assert max(sizes) < sum(sizes) / 2


def test_table_with_more_text_columns_than_an_expression_may_be_deep(sqlite):
    (wide := table(sa.MetaData(), "wide", *(sa.Column(f"c{n}", sa.Text) for n in range(1100)))).create(sqlite)
    resource = Resource(wide, schema(**{f"c{n}": str | None for n in range(1100)}), key="c0")
    assert [counts(Shop(sqlite).load("c0\na\n", resource)) for _ in range(2)] == [(1, 0, 0, 0), (0, 0, 1, 0)]
