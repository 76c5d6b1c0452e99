"""What the pages say in the states that need no browser to reach."""

import html
import re
import time
from datetime import timedelta
from pathlib import Path

import pytest
from admin.harness import ONE_ROW, notes
from shop import Product, ProductIn, products

from hery_pipelines import Resource
from hery_pipelines.dropfolder.local import open_drop_folder
from hery_pipelines.ledger.entries import utc_now
from hery_pipelines.ledger.tables import IMPORTS, ensure_ledger
from hery_pipelines.registry import Registry
from hery_pipelines.runs.prune import prune


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def buttons_of(response):
    return re.findall(r">([^<>]+)</button>", response.text)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("sku,title,launched\na1,Kettle,03/04/2020\n", "Choose the date order, or write it as 2020-03-25."),
        ('sku,title,price\na1,Kettle,"1,250"\n', "Choose the decimal mark."),
        ("sku,titel\na1,Kettle\n", 'Did you mean "title"? Choose its field, or leave it out.'),
        ("sku,title\na1,Café\n".encode("cp1252"), 'Save it as "CSV UTF-8", or choose its encoding.'),
    ],
)
def test_advice_names_no_option(admin, content, advice):
    shown = text_of(admin.get(f"/imports/{admin.load(content)}"))

    assert advice in shown
    assert not re.search("date_order|decimal_mark|column_map|set encoding", shown)


def test_file_past_the_limit_of_rejected_rows_names_the_dialogs_control(admin):
    shown = text_of(admin.get(f"/imports/{admin.load(ONE_ROW + 'b2,', max_rejected=0)}"))

    assert ('or raise "Most rejected rows"' in shown, "max_rejected" in shown) == (True, False)


def test_failed_import_shows_its_cause_and_can_be_resumed_or_undone(serve):
    def after_commit(ids):
        raise RuntimeError("The index is down")

    admin = serve(Resource(Product, ProductIn, key="sku", lookups=products.lookups, after_commit=after_commit))

    response = admin.get(f"/imports/{admin.load(ONE_ROW)}")

    assert "The index is down" in text_of(response)
    assert buttons_of(response)[:2] == ["Resume", "Undo"]


def test_pruned_import_keeps_its_counts_and_offers_nothing(admin, shop):
    import_id = admin.load(ONE_ROW + "b2,\n")
    prune(shop.engine, timedelta())

    response = admin.get(f"/imports/{import_id}")

    assert "Created 1 Changed 0 Unchanged 0 Rejected 1" in text_of(response)
    assert (buttons_of(response), "/files/" in response.text) == ([], False)


def test_pruned_refusal_still_shows_as_one(admin, shop):
    import_id = admin.load("colour\nred\n")
    prune(shop.engine, timedelta())
    shown = text_of(admin.get(f"/imports/{import_id}"))
    assert ("Refused" in shown, "This import is old" in shown, "colour" in shown) == (True, True, False)


def test_import_that_nothing_launches_says_to_check_dagster(admin, shop):
    import_id = admin.queue(ONE_ROW)
    assert "Dagster is running" not in admin.get(f"/imports/{import_id}").text

    shop.sql(IMPORTS.update().values(queued_at=utc_now() - timedelta(minutes=2)))

    assert "Dagster is running" in admin.get(f"/imports/{import_id}").text


def test_history_is_paged_newest_first(admin, monkeypatch):
    monkeypatch.setattr("hery_pipelines.admin.pages.HISTORY_PAGE_SIZE", 2)
    for name in "abc":
        admin.queue(ONE_ROW, file_name=f"{name}.csv")

    pages = [text_of(admin.get(f"/resources/products?page={number}")) for number in (1, 2)]

    assert [re.findall(r"\w\.csv|Older|Newer", each) for each in pages] == [
        ["c.csv", "b.csv", "Older"],
        ["a.csv", "Newer"],
    ]


def test_dropped_file_is_listed_for_its_scope_alone(serve, shop):
    admin = serve(notes, identify=lambda request: ("ada", {"tenant_id": int(request.headers["X-User"])}))
    path = Path("uploads/notes/7/dropped.csv").resolve()
    path.parent.mkdir(parents=True)
    path.write_text("code\na\n")
    ensure_ledger(shop.engine)
    drop_folder = open_drop_folder(Registry([notes]), shop.engine)
    seen = drop_folder.sweep({}, time.monotonic() + 60)
    drop_folder.sweep({name: each._replace(since=0) for name, each in seen.items()}, time.monotonic() + 60)

    assert ["dropped.csv" in admin.as_user(tenant).get("/").text for tenant in "78"] == [True, False]


def test_prefix_may_hold_a_parameter_that_identify_reads_and_no_route_overrides(serve):
    seen = []
    admin = serve(
        products, prefix="/{name}/data", identify=lambda it: seen.append(it.path_params["name"]) or ("a", None)
    )
    admin.url = admin.url.replace("{name}", "café 1")

    addresses = re.findall(r'(?:href|src|action|data-import)="([^"]+)"', admin.get("/resources/products").text)

    assert (seen, {each[:20] for each in addresses}) == (["café 1"], {"/caf%C3%A9%201/data/"})
