"""`import_file` runs in somebody else's process, and changes nothing of it."""

import csv
import gc
import signal

from shop import Product, ProductIn, catalogue, products

from hery_pipelines import Resource


def settings():
    return gc.get_threshold(), signal.getsignal(signal.SIGINT), csv.field_size_limit()


def test_collector_signals_and_the_csv_limit_stay_as_they_are_throughout(shop, interruptible):
    before, seen = settings(), set()
    resource = Resource(
        Product, ProductIn, key="sku", lookups=products.lookups, after_commit=lambda _: seen.add(settings())
    )
    outcome = shop.load(catalogue(4) + f"long,{'x' * 200_000},\n", resource, lambda _: seen.add(settings()))
    assert (outcome.total, seen | {settings()}) == (5, {before})
