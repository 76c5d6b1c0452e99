"""The declarations that the workers under test load. Like those of `office`, they are steered by files."""

import os
import time
from pathlib import Path

from orchestration.office import steps
from shop import Brand, Product, ProductIn

from hery_pipelines import Lookup, Resource

__all__ = ["products", "steps"]


def pause(ids):
    """Lists what each batch wrote in `written`. After the batch with row 300, a file `products.hold` makes it wait."""
    with Path("written").open("a") as file:
        print(*ids, file=file)
    while 300 in ids and Path("products.hold").exists():
        Path("products.pid").write_text(str(os.getpid()))
        time.sleep(0.05)


products = Resource(Product, ProductIn, key="sku", lookups={"brand": Lookup(Brand.name)}, after_commit=pause)
