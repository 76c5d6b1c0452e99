"""An application whose driver is psycopg2."""

import io

import pytest
import sqlalchemy as sa
from shop import Base, Brand, Product, ProductIn, Shop, counts, faults
from sqlalchemy.orm import Session

from hery_pipelines import Lookup, Resource, import_file, undo_import

FILE = (
    "sku,title,brand,launched,price,stock\na,100% Alpha,Acme,2020-03-25,1.50,1\nb,Beta,Bolt,,,-1\nc,Gamma,Acme,,2,3\n"
)


@pytest.fixture
def shop(postgres):
    Base.metadata.create_all(postgres)
    yield Shop(engine := sa.create_engine(postgres.url.set(drivername="postgresql+psycopg2")))
    engine.dispose()


@pytest.mark.parametrize("orm", [None, True])
def test_import_export_sync_and_undo(shop, orm):
    products = Resource(Product, ProductIn, key="sku", lookups={"brand": Lookup(Brand.name)}, orm=orm)
    assert faults(shop.load(FILE, products, batch_size=2)) == [(3, None, "constraint")]
    export = shop.dump(products)
    assert counts(shop.load(export, products)) == (0, 0, 2, 0)
    sync = shop.load("sku,title,price\na,Alpha,9\nd,Delta,\n", products, mode="sync")
    assert (counts(sync), sync.deleted) == ((1, 1, 0, 0), 1)
    assert (undo_import(products, sync.id, shop.engine).conflicts, shop.dump(products)) == ([], export)
    with Session(shop.engine) as session:
        assert import_file(products, io.BytesIO(b"sku,title\ne,Echo\n"), session).created == 1
    assert shop.dump(products) == export
