"""Orders with their lines, which share one sheet."""

from datetime import date
from decimal import Decimal

from pydantic import BaseModel, Field

from hery_pipelines import Children, Lookup, Resource
from resources.models import Company, Order


class LineIn(BaseModel):
    sku: str = Field(title="Article")
    quantity: int = Field(gt=0)
    price: Decimal = Field(ge=0, description="Of one, in euros.")


class OrderIn(BaseModel):
    number: str = Field(title="Order number")
    company: str
    placed: date
    lines: list[LineIn] = Field(min_length=1)


orders = Resource(
    Order, OrderIn, key="number", lookups={"company": Lookup(Company.name)}, children={"lines": Children(key="sku")}
)
