"""A small application for the tests, and a short way to drive it."""

import io
import uuid
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import sqlalchemy as sa
from pydantic import BaseModel, Field, create_model
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from hery_pipelines import ExportOptions, ImportOptions, Lookup, Resource, import_file, stream_export


class Base(DeclarativeBase):
    pass


class Brand(Base):
    __tablename__ = "brands"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(sa.String(30), index=True)


class Product(Base):
    __tablename__ = "products"
    __table_args__ = (sa.CheckConstraint("stock >= 0", name="stock_not_negative"),)
    id: Mapped[int] = mapped_column(primary_key=True)
    token: Mapped[uuid.UUID] = mapped_column(default=uuid.uuid4)
    sku: Mapped[str] = mapped_column(sa.String(12), unique=True)
    title: Mapped[str] = mapped_column(sa.String(40))
    barcode: Mapped[str | None] = mapped_column(sa.String(20), unique=True)
    brand_id: Mapped[int | None] = mapped_column(sa.ForeignKey("brands.id"))
    launched: Mapped[date | None]
    price: Mapped[Decimal | None] = mapped_column(sa.Numeric(9, 2))
    stock: Mapped[int | None]
    listed: Mapped[bool] = mapped_column(default=True)
    blurb: Mapped[str | None] = mapped_column(sa.Text)
    changed_at: Mapped[datetime | None] = mapped_column(onupdate=datetime.now)


class ProductIn(BaseModel):
    sku: str
    title: str = Field(min_length=3)
    barcode: str | None = None
    brand: str | None = None
    launched: date | None = None
    price: Decimal | None = None
    stock: int | None = None
    listed: bool = True
    blurb: str | None = None


products = Resource(Product, ProductIn, key="sku", lookups={"brand": Lookup(Brand.name)})


class Shop:
    def __init__(self, engine):
        self.engine = engine

    def load(self, content, resource=products, on_progress=None, **options):
        """Imports text, bytes or a path, and checks that the counts add up."""
        data = content.encode() if isinstance(content, str) else content
        source = data if isinstance(data, Path) else io.BytesIO(data)
        outcome = import_file(resource, source, self.engine, ImportOptions(**options), on_progress=on_progress)
        assert outcome.accepted + outcome.rejected == outcome.total
        if isinstance(resource, Resource):
            assert outcome.created + outcome.updated + outcome.unchanged == outcome.accepted
        return outcome

    def dump(self, resource=products, where=None, **options):
        return b"".join(stream_export(resource, self.engine, ExportOptions(**options), where=where))

    def column(self, column):
        """In the order in which the rows were made."""
        with self.engine.connect() as connection:
            return list(connection.scalars(sa.select(column).order_by(*column.table.primary_key)))

    def sql(self, statement):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement) if isinstance(statement, str) else statement)
            return [tuple(row) for row in result] if result.returns_rows else None

    def create(self, model):
        """Makes the tables of a model's base, and returns the model."""
        model.metadata.create_all(self.engine)
        return model

    def text(self, resource, **options):
        return self.dump(resource, bom=False, **options).decode().replace("\r\n", "\n")

    def one_column(self, column_type, annotation, default=None, **column_arguments):
        """A resource with the key `k` and the one column `v`, and that column."""
        table = sa.Table(
            f"t_{uuid.uuid4().hex[:8]}",
            sa.MetaData(),
            sa.Column("id", sa.Integer, primary_key=True),
            sa.Column("k", sa.Text, unique=True),
            sa.Column("v", column_type, **column_arguments),
        )
        table.metadata.create_all(self.engine)
        return Resource(table, create_model("Row", k=(str, ...), v=(annotation, default)), key="k"), table.c.v


def new_base(*mixins):
    """A declarative base with no models yet, and a `Model` that gives its subclasses an id and a table's name."""

    class Own(*mixins, DeclarativeBase):
        pass

    class Model(Own):
        __abstract__ = True
        id = sa.Column(sa.Integer, primary_key=True)

        def __init_subclass__(cls, **arguments):
            if Model in cls.__bases__:
                cls.__tablename__ = f"{cls.__name__.lower()}s"
            super().__init_subclass__(**arguments)

    return Model


def schema(**fields):
    """A schema of required fields, and of optional ones where a pair of a type and a default is given."""
    return create_model(
        "RowIn", **{name: each if isinstance(each, tuple) else (each, ...) for name, each in fields.items()}
    )


def changes(outcome):
    return [(each.column, each.old, each.new) for each in outcome.changes]


def keyed(*columns, annotation=str, key=sa.Text):
    """A resource with the key `k` and the field `v`, on a table `t` that is not made yet; and that table."""
    identity = sa.Column("id", sa.Integer, primary_key=True)
    table = sa.Table("t", sa.MetaData(), identity, sa.Column("k", key, unique=True), *columns)
    return Resource(table, create_model("Row", k=(str, ...), v=(annotation | None, None)), key="k"), table


def faults(outcome):
    return [(error.sheet_row, error.column, error.code) for error in outcome.errors]


def counts(outcome):
    return outcome.created, outcome.updated, outcome.unchanged, outcome.rejected


def catalogue(count, brands=5):
    return "sku,title,brand\n" + "".join(f"p{n:05},Product {n},Brand {n % brands}\n" for n in range(count))
