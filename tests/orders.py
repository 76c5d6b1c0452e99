"""Orders with their lines."""

from decimal import Decimal

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from hery_pipelines import Children, Lookup, Resource


class Base(DeclarativeBase):
    pass


class Depot(Base):
    __tablename__ = "depots"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(sa.String(30), unique=True)


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[str] = mapped_column(sa.String(20), unique=True)
    buyer: Mapped[str] = mapped_column(sa.String(30))
    note: Mapped[str | None] = mapped_column(sa.String(30))
    lines: Mapped[list["Line"]] = relationship(cascade="all, delete-orphan")


class Line(Base):
    __tablename__ = "order_lines"
    __table_args__ = (sa.UniqueConstraint("order_id", "sku"), sa.CheckConstraint("price < 1000", name="affordable"))
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(sa.ForeignKey("orders.id"))
    sku: Mapped[str] = mapped_column(sa.String(20))
    price: Mapped[Decimal] = mapped_column(sa.Numeric(9, 2))
    note: Mapped[str | None] = mapped_column(sa.String(30))
    depot_id: Mapped[int | None] = mapped_column(sa.ForeignKey("depots.id"))


class Shipment(Base):
    __tablename__ = "shipments"
    id: Mapped[int] = mapped_column(primary_key=True)
    line_id: Mapped[int] = mapped_column(sa.ForeignKey("order_lines.id", ondelete="CASCADE"))


class LineIn(BaseModel):
    sku: str
    price: Decimal = Field(ge=0)
    note: str | None = None
    depot: str | None = None


class OrderIn(BaseModel):
    number: str
    buyer: str
    note: str | None = None
    lines: list[LineIn] = []


def orders(schema=OrderIn, replace=False, **arguments):
    lines = Children(key="sku", lookups={"depot": Lookup(Depot.name)}, replace=replace)
    return Resource(Order, schema, key="number", children={"lines": lines}, **arguments)


HEAD = "number,buyer,sku,price\n"


def lines(app):
    rows = app.sql("select number, sku, price from order_lines join orders on orders.id = order_id order by 1, 2")
    return " ".join(f"{number}:{sku}={float(price):g}" for number, sku, price in rows)
