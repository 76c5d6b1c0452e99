"""Keys, ids and names as real databases have them."""

import uuid

import pytest
import sqlalchemy as sa
from firm import Base, Person, Team, contents, schema, staff, table
from shop import Shop, counts, faults
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from hery_pipelines import Lookup, Resource, undo_import

with_ids = schema(id=int | None, code=str)


def test_composite_key_may_hold_a_lookup_and_a_null(app):
    metadata = sa.MetaData()
    shops = table(metadata, "shops", sa.Column("name", sa.Text))
    columns = sa.Column("sku", sa.Text, nullable=False), sa.Column("cents", sa.Integer)
    prices = table(
        metadata,
        "prices",
        sa.Column("shop_id", sa.ForeignKey("shops.id")),
        *columns,
        sa.UniqueConstraint("shop_id", "sku"),
    )
    metadata.create_all(app.engine)
    row = schema(shop=str | None, sku=str, cents=int)
    resource = Resource(prices, row, key=("shop", "sku"), lookups={"shop": Lookup(shops.c.name)})

    first = app.load("shop,sku,cents\n,a,1\nNorth,a,2\nnorth,a,3\n,a,4\nSouth,a,5\n", resource, batch_size=2)
    assert faults(first) == [(4, "shop", "duplicate_key"), (5, "shop", "duplicate_key")]
    second = app.load("shop,sku,cents\n,a,9\nNORTH,a,2\n", resource, mode="sync")
    assert (counts(second), second.changes[-1].old) == ((0, 1, 1, 0), "South, a")
    assert app.sql("select shop_id, cents from prices order by id") == [(None, 9), (1, 2)]


def test_table_with_no_primary_key_goes_by_its_key(app):
    metadata = sa.MetaData()
    rates = sa.Table("rates", metadata, sa.Column("a", sa.Text), sa.Column("b", sa.Text), sa.Column("v", sa.Integer))
    metadata.create_all(app.engine)
    resource = Resource(rates, schema(a=str, b=str | None, v=int), key=("a", "b"))
    app.load("a,b,v\nx,,1\nx,y,2\nz,,3\n", resource)
    before = contents(app, metadata)
    outcome = app.load("a,b,v\nx,,5\nx,y,2\nw,,4\n", resource, mode="sync")
    assert app.sql("select a, b, v from rates order by v") == [("x", "y", 2), ("w", None, 4), ("x", None, 5)]
    assert undo_import(resource, outcome.id, app.engine).conflicts == []
    assert contents(app, metadata) == before


@pytest.mark.parametrize("made_by", ["model", "database"])
def test_uuid_keys_serve_for_parents_trees_sync_and_undo(app, made_by):
    random = "gen_random_uuid()" if app.engine.name == "postgresql" else "(lower(hex(randomblob(16))))"
    default = {"default": uuid.uuid4} if made_by == "model" else {"server_default": sa.text(random)}
    metadata = sa.MetaData()

    def named(name, *parts):
        key = sa.Column("id", sa.Uuid, primary_key=True, **default)
        return sa.Table(name, metadata, key, sa.Column("name", sa.Text, unique=True), *parts)

    kinds = named("kinds")
    parts = named(
        "parts", sa.Column("kind_id", sa.ForeignKey("kinds.id")), sa.Column("in_id", sa.ForeignKey("parts.id"))
    )
    metadata.create_all(app.engine)
    lookups = {"kind_id": Lookup(kinds.c.name), "within": Lookup(parts.c.name)}
    resource = Resource(parts, schema(name=str, kind_id=uuid.UUID, within=str | None), key="name", lookups=lookups)

    app.load("name,kind,within\nbolt,Metal,wheel\nwheel,Rubber,car\ncar,Metal,\n", resource, batch_size=2)
    before = contents(app, metadata)
    outcome = app.load("name,kind,within\nwheel,Wood,cart\ncart,Wood,\n", resource, mode="sync", max_deleted=2)
    assert sorted(app.dump(resource).splitlines()[1:]) == [b"cart,Wood,", b"wheel,Wood,cart"]
    undone = undo_import(resource, outcome.id, app.engine)
    assert (undone.restored, undone.removed, undone.conflicts) == (3, 1, [])
    assert contents(app, metadata) == before


@pytest.mark.parametrize("key", ["id", "code"])
@pytest.mark.parametrize("batch_size", [1, 100])
def test_blank_ids_are_drawn_after_the_given_ones(firm, key, batch_size):
    outcome = firm.load("id,code\n,a\n1,b\n,c\n7,d\n", Resource(Person, with_ids, key=key), batch_size=batch_size)
    assert counts(outcome) == (4, 0, 0, 0)
    firm.sql(sa.insert(Person).values(code="by the application"))
    assert firm.sql("select id, code from staff order by id") == [
        (1, "b"),
        (7, "d"),
        (8, "a"),
        (9, "c"),
        (10, "by the application"),
    ]


def test_low_ids_and_dry_runs_do_not_move_the_sequence(firm):
    by_id = Resource(Person, with_ids, key="id")
    firm.load("id,code\n50,a\n", by_id)
    firm.load("id,code\n3,b\n", by_id)
    firm.load("id,code\n900,c\n,d\n", by_id, dry_run=True)
    assert firm.sql(sa.insert(Person).values(code="next").returning(Person.id)) == [(51,)]


@pytest.mark.parametrize("dry_run", [False, True])
def test_stored_row_cannot_be_given_another_primary_key(firm, dry_run):
    by_code = Resource(Person, with_ids, key="code")
    firm.load("id,code\n1,a\n2,b\n", by_code)
    outcome = firm.load("id,code\n5,a\n,b\n3,c\n", by_code, dry_run=dry_run)
    assert counts(outcome) == (1, 0, 1, 1)
    assert str(outcome.errors[0]) == (
        'Row 2, id: "5" is not the id of the stored row with this key, which is "1" and cannot change. Check the row.'
    )


def test_attributes_named_unlike_their_columns_serve_everywhere(app):
    class Legacy(DeclarativeBase):
        pass

    class Maker(Legacy):
        __tablename__ = "Tbl Maker"
        number: Mapped[int] = mapped_column("MakerNo", primary_key=True)
        shop: Mapped[int] = mapped_column("ShopNo")
        name: Mapped[str] = mapped_column("Maker Name")

    class Item(Legacy):
        __tablename__ = "order"
        number: Mapped[int] = mapped_column("ItemNo", primary_key=True)
        shop: Mapped[int] = mapped_column("ShopNo")
        code: Mapped[str] = mapped_column("title", unique=True)
        title: Mapped[str] = mapped_column("code")
        slug: Mapped[str] = mapped_column("100% a:slug")
        maker_id: Mapped[int] = mapped_column("MakerNo", sa.ForeignKey(Maker.number))

    Legacy.metadata.create_all(app.engine)
    items = Resource(
        Item,
        schema(code=str, title=str, maker=str),
        key="code",
        scope="shop",
        lookups={"maker": Lookup(Maker.name)},
        prepare=lambda row: {"slug": row.title.lower()},
    )
    app.load("code,title,maker\na,Axe,Acme\nb,Bow,Acme\n", items, scope={"shop": 4})
    before = contents(app, Legacy.metadata)
    outcome = app.load("code,title,maker\na,Adze,Zed\n", items, scope={"shop": 4}, mode="sync")
    assert app.sql(sa.select(Item.shop, Item.code, Item.title, Item.slug, Item.maker_id)) == [
        (4, "a", "Adze", "adze", 2)
    ]
    assert app.dump(items, scope={"shop": 4}, bom=False) == b"code,title,maker\r\na,Adze,Zed\r\n"
    assert undo_import(items, outcome.id, app.engine).conflicts == []
    assert contents(app, Legacy.metadata) == before


@pytest.fixture
def with_schema(engine, tmp_path):
    """An engine whose database has the further schema `other`."""
    if engine.name == "sqlite":
        sa.event.listen(engine, "connect", lambda each, _: each.execute(f"attach '{tmp_path / 'other.db'}' as other"))
    else:
        Shop(engine).sql("create schema other")
    return engine


def test_schema_translate_map_moves_every_read_and_write(with_schema):
    plain, moved = Shop(with_schema), Shop(with_schema.execution_options(schema_translate_map={None: "other"}))
    for app in (plain, moved):
        Base.metadata.create_all(app.engine)
        app.load("code,team,boss,skills\nann,Red,,c\nbob,Red,ann,c\ncy,,,\n", staff)
    plain.sql("insert into payslips (person_id) select id from staff where code = 'bob'")
    moved.sql("insert into other.payslips (person_id) select id from other.staff where code = 'cy'")
    untouched, before = contents(plain), contents(moved)

    outcome = moved.load("code,team,skills\nann,Blue,go\ndi,Red,c\n", staff, mode="sync")
    assert (counts(outcome), outcome.deleted, outcome.errors[0].value) == ((1, 1, 0, 0), 1, "cy")
    assert moved.sql(sa.select(Person.code, Team.name).join(Team).order_by(Person.code)) == [
        ("ann", "Blue"),
        ("di", "Red"),
    ]
    assert contents(plain) == untouched
    assert undo_import(staff, outcome.id, moved.engine).conflicts == []
    assert (contents(plain), contents(moved)) == (untouched, before)


def test_tables_in_a_named_schema_are_imported_synced_and_undone(with_schema):
    app, metadata = Shop(with_schema), sa.MetaData(schema="other")
    kinds = table(metadata, "kinds", sa.Column("name", sa.Text))
    parts = table(metadata, "parts", sa.Column("kind_id", sa.ForeignKey(kinds.c.id)))
    metadata.create_all(app.engine)
    resource = Resource(parts, schema(id=int, kind=str), key="id", lookups={"kind": Lookup(kinds.c.name)})
    app.load("id,kind\n5,Metal\n6,Metal\n", resource)
    before = contents(app, metadata)
    outcome = app.load("id,kind\n5,Wood\n", resource, mode="sync")
    assert app.dump(resource, bom=False) == b"id,kind\r\n5,Wood\r\n"
    undo_import(resource, outcome.id, app.engine)
    assert contents(app, metadata) == before
