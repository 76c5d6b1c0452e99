"""Imports take turns, and exports do not."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

from hooks import Sink
from shop import catalogue, products

from hery_pipelines import Consumed, get_import, import_file


def test_second_import_waits_without_a_connection_while_an_export_goes_ahead(shop):
    inside, waiting, go, ids = threading.Event(), threading.Event(), threading.Event(), []

    def hold(rows):
        inside.set()
        assert go.wait(60)
        return Consumed(len(rows))

    def watch(progress):
        if progress.stage == "waiting" and not waiting.is_set():
            ids.append((progress.import_id, shop.engine.pool.checkedout()))
            waiting.set()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(shop.load, "id,note\n1,a\n", Sink(hold))
        assert inside.wait(60)
        second = pool.submit(import_file, products, io.BytesIO(catalogue(2).encode()), shop.engine, on_progress=watch)
        assert waiting.wait(60)
        queued, exported = get_import(ids[0][0], shop.engine), shop.dump()
        go.set()
    assert (queued.status, queued.progress.stage, ids[0][1], exported.count(b"\n")) == ("queued", "waiting", 0, 1)
    assert (first.result().accepted, second.result().created) == (1, 2)
