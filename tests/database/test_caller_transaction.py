"""A connection or a session in place of the engine."""

import io

import pytest
import sqlalchemy as sa
from shop import Product, ProductIn, catalogue, products
from sqlalchemy.orm import Session

from hery_pipelines import (
    ImportOptions,
    OptionsError,
    Resource,
    UnknownImportError,
    get_import,
    import_file,
    stream_export,
    undo_import,
)
from hery_pipelines.errors import ImportFailedError
from hery_pipelines.runs.api import resume_import


def load(bind, text="sku,title,barcode\na,Alpha,1\nb,Beta,1\nc,Gamma,2\n", resource=products):
    return import_file(resource, io.BytesIO(text.encode()), bind, ImportOptions(batch_size=2))


@pytest.mark.parametrize("open_bind", [sa.Engine.connect, Session])
def test_import_export_and_undo_work_in_the_transaction_and_are_gone_after_a_rollback(shop, open_bind):
    with open_bind(shop.engine) as bind:
        outcome = load(bind)
        assert (outcome.created, [each.code for each in outcome.errors]) == (2, ["constraint"])
        assert b"".join(stream_export(products, bind)).count(b"\n") == 3
        assert undo_import(products, load(bind, "sku,title\nd,Delta\n").id, bind).removed == 1
        assert get_import(outcome.id, bind).status == "completed"
        bind.rollback()
    assert shop.column(Product.sku) == []
    with pytest.raises(UnknownImportError):
        get_import(outcome.id, shop.engine)


def test_session_is_flushed_before_and_read_again_after(shop):
    with Session(shop.engine, autoflush=False) as session, session.begin():
        session.add(product := Product(sku="a", title="Before"))
        assert load(session, "sku,title\na,After\n").updated == 1
        assert product.title == "After"
    assert shop.column(Product.title) == ["After"]


def test_after_commit_waits_for_the_callers_commit(shop):
    seen = []
    hooked = Resource(
        Product, ProductIn, key="sku", exclude="brand", after_commit=lambda ids: seen.append(shop.column(Product.sku))
    )
    shop.load("sku,title\nz,Zeta\n")
    with shop.engine.connect() as connection:
        load(connection, "sku,title\na,Alpha\n", hooked)
        connection.rollback()
        load(connection, "sku,title\nb,Beta\n", hooked)
        with connection.begin_nested() as savepoint:
            load(connection, "sku,title\nc,Gamma\n", hooked)
            savepoint.rollback()
        assert seen == []
        connection.commit()
    assert seen == [["z", "b"]]


def test_callers_settings_are_left_as_they_were(postgres):
    Product.metadata.create_all(postgres)
    query = "select current_setting('extra_float_digits'), current_setting('enable_seqscan')"
    with postgres.connect() as connection:
        connection.exec_driver_sql("set local extra_float_digits = 0")
        load(connection)
        assert connection.exec_driver_sql(query).one() == ("0", "on")


def test_connection_that_commits_each_statement_is_taken_as_its_engine(shop):
    with shop.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        assert load(connection).created == 2
    assert shop.column(Product.sku) == ["a", "c"]


def test_async_engine_is_refused_with_the_remedy():
    with pytest.raises(OptionsError, match="to_thread"):
        load(sa.create_engine("postgresql+psycopg_async://"))


def test_resume_that_is_rolled_back_can_be_repeated(shop):
    with pytest.raises(ImportFailedError) as raised:
        shop.load(catalogue(2), on_progress=lambda _: 1 / 0)
    with shop.engine.connect() as connection:
        resume_import(products, raised.value.outcome.id, connection)
        connection.rollback()
    assert resume_import(products, raised.value.outcome.id, shop.engine).created == 2
