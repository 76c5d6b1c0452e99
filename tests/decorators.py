"""Type decorators such as applications have."""

from decimal import Decimal

import sqlalchemy as sa


def decorator(impl, bind=None, result=None):
    hooks = {"process_bind_param": bind, "process_result_value": result}
    methods = {name: lambda _, value, __, f=f: None if value is None else f(value) for name, f in hooks.items() if f}
    return type("Decorated", (sa.TypeDecorator,), {"impl": impl, "cache_ok": True, **methods})


Slug = decorator(sa.Text, lambda text: text.lower().replace(" ", "-"))
Cents = decorator(sa.BigInteger, lambda number: int(number * 100), lambda cents: Decimal(cents) / 100)
