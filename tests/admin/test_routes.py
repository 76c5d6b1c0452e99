"""The JSON routes, as an application's own front end uses them."""

import csv
import io
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest
import sqlalchemy as sa
from admin.harness import ONE_ROW, PATIENCE, accounts, stored, unconfirmed
from held_slot import HeldSlot
from places import ROOT
from shop import Product, ProductIn, catalogue, products
from waiting import soon

from hery_pipelines import Consumed, Export, ExportOptions, ImportOptions, Resource
from hery_pipelines.admin import api, downloads, exports
from hery_pipelines.ledger import transitions
from hery_pipelines.ledger.entries import UndoRun, entries_to_notify, find_entries, get_entry

both_databases = pytest.mark.parametrize("engine", ["sqlite", "postgres"], indirect=True)


class Signups:
    name, columns = "signups", ("email",)

    def consume(self, rows):
        return Consumed(len(rows))


class Totals:
    name, columns = "totals", ("month", "sum")

    def rows(self):
        yield "May", 12


@both_databases
def test_one_upload_is_previewed_twice_and_then_imported(admin, shop):
    upload = admin.upload("sku,title,launched\na1,Kettle,03/04/2020\n")

    assert [error["code"] for error in admin.preview(upload)["errors"]] == ["ambiguous_value"]
    preview = admin.preview(upload, date_order="mdy")
    assert (preview["dry_run"], preview["created"], shop.column(Product.sku)) == (True, 1, [])

    queued = admin.step(upload, "confirm", date_order="mdy")
    assert (queued["status"], queued["place"], queued["file_name"]) == ("queued", 1, "file.csv")
    admin.work()
    assert [str(each) for each in shop.column(Product.launched)] == ["2020-03-04"]
    soon(lambda: stored() == [upload] and [each.id for each in find_entries(shop.engine)] == [upload])
    assert unconfirmed() == []


def test_confirming_twice_imports_once(admin):
    upload = admin.upload(ONE_ROW)

    assert [admin.step(upload, "confirm")["id"] for _ in range(2)] == [upload, upload]
    assert [each["id"] for each in admin.get("/api/resources/products/imports").json()["imports"]] == [upload]


def test_preview_is_neither_announced_nor_listed(admin, shop, monkeypatch):
    monkeypatch.setenv("HERY_NOTIFY_URL", admin.url)
    events = []
    monkeypatch.setattr("hery_pipelines.runs.notify.post_event", lambda _id, event, *_: events.append(event) or True)
    upload = admin.upload(ONE_ROW)

    admin.preview(upload)
    assert entries_to_notify(shop.engine) == []
    assert admin.get("/api/resources/products/imports").json() == {"imports": []}

    admin.step(upload, "confirm")
    admin.work()
    assert [(event["id"], event["dry_run"]) for event in events] == [(upload, False)]


def test_preview_waits_for_a_slot_while_the_admin_answers_and_stops_when_discarded(admin, shop):
    slot, upload = HeldSlot(shop.engine, "dry_run"), admin.upload(ONE_ROW)
    try:
        preview = admin.step(upload, "preview")["id"]
        soon(lambda: get_entry(shop.engine, preview).stage == "waiting")
        assert admin.state(preview)["status"] == "queued"

        assert admin.call("DELETE", f"/api/uploads/{upload}").status_code == 204
        soon(lambda: [each.id for each in find_entries(shop.engine)] == [slot.id])
    finally:
        slot.release()
    assert (unconfirmed(), stored()) == ([], [])


def test_inspection_says_where_each_header_goes(admin):
    upload = admin.upload("Price list\nSKU,Titel,Colour\na1,Kettle,red\na2,Kettle,blue\n")

    inspection = admin.step(upload, "inspect", ignore_columns=["colour"])

    assert inspection["header_row"] == 2
    assert [tuple(column.values())[:6] for column in inspection["columns"]] == [
        ("A", "SKU", "sku", False, None, ["a1", "a2"]),
        ("B", "Titel", None, False, "title", ["Kettle"]),
        ("C", "Colour", None, True, None, ["red", "blue"]),
    ]
    assert [error["code"] for error in inspection["errors"]] == ["unknown_column", "missing_column"]


@pytest.mark.parametrize(("content", "name"), [("", "a.csv"), (ONE_ROW, "a.xlsx"), ('sku,title\n"a', "a.csv")])
def test_inspection_of_an_unreadable_file_gives_the_cause(admin, content, name):
    inspection = admin.step(admin.upload(content, file_name=name), "inspect")

    assert (inspection["columns"], [error["code"] for error in inspection["errors"]]) == ([], ["unreadable"])


def test_choices_in_the_dialog_overrule_the_resources_own_mapping(serve, shop):
    options = ImportOptions(column_map={"Text": "blurb"})
    admin = serve(Resource(Product, ProductIn, key="sku", lookups=products.lookups, options=options))
    upload = admin.upload("sku,title,Text\na1,Kettle,Boils\n")

    admin.through_dialog(upload, ("column", "Text", "leave out"))

    assert shop.sql("select sku, blurb from products") == [("a1", None)]


@pytest.mark.parametrize("path", ["uploads?file_name=a.pdf", "export?format=pdf", "template?format=pdf"])
def test_unknown_format_is_a_400_that_lists_the_accepted_ones(admin, path):
    response = admin.call("POST" if "uploads" in path else "GET", f"/api/resources/products/{path}")

    formats = ["csv", "tsv", "xlsx", *(["xls", "ods"] if "uploads" in response.url else [])]
    assert (response.status_code, response.json()["formats"], unconfirmed()) == (400, formats, [])


def test_errors_past_those_of_the_outcome_are_paged_and_filtered(admin):
    rows = [f'p{n},Product,"=é\n{n}",{"x" if n % 10 == 0 else 1}' for n in range(1100)] + ["q,,,"]
    import_id = admin.load("\n".join(["sku,title,price,stock", *rows]))

    def page(**query):
        return admin.get(f"/api/imports/{import_id}/errors", params=query).json()

    first, last = page(), page(page=999)
    assert (first["total"], first["pages"], first["errors"]) == (1211, 25, admin.state(import_id)["errors"][:50])
    assert (first["columns"], first["codes"]) == (
        {"price": 1100, "stock": 110, "title": 1},
        {"invalid": 1210, "required": 1},
    )
    assert (last["page"], last["errors"][-2]["value"], last["errors"][-2]["sheet_row"]) == (25, "=é\n1099", 1101)
    assert [error["sheet_row"] for error in page(column="stock", page=3)["errors"]] == list(range(1002, 1102, 10))
    assert [(error["sheet_row"], error["column"]) for error in page(code="required")["errors"]] == [(1102, "title")]
    assert page(column="stock", code="required")["errors"] == []
    assert admin.get(f"/api/imports/{import_id}/errors?page=0").status_code == 400


def test_changes_past_those_of_the_outcome_are_paged(admin, shop):
    shop.load(catalogue(1001))
    import_id = admin.load(catalogue(1001).replace("Product", "Item"))

    page = admin.get(f"/api/imports/{import_id}/changes?page=21").json()

    last = {"row": 1001, "sheet_row": 1002, "action": "update", "column": "title", "key": "p01000"}
    assert page == {
        "changes": [last | {"old": "Product 1000", "new": "Item 1000"}],
        "page": 21,
        "pages": 21,
        "total": 1001,
    }


@both_databases
def test_cancelled_import_leaves_the_line_and_rejoins_it_at_the_back(admin, shop):
    first, second = admin.queue(ONE_ROW), admin.queue("sku,title\nb2,Teapot\n")
    assert [admin.state(each)["place"] for each in (first, second)] == [1, 2]

    assert admin.post(f"/api/imports/{first}/cancel").json()["status"] == "cancelled"
    assert admin.state(second)["place"] == 1
    assert [admin.post(f"/api/imports/{first}/resume").json()["place"] for _ in range(2)] == [2, 2]

    admin.work()
    assert sorted(shop.column(Product.sku)) == ["a1", "b2"]


@both_databases
def test_running_import_stops_after_its_batch_and_is_resumed_from_there(admin, shop, monkeypatch):
    monkeypatch.setattr("hery_pipelines.importing.progress.RECORD_PROGRESS_SECONDS", -1)
    import_id = admin.queue(catalogue(10), batch_size=2)

    admin.work(lambda at: (at.stage, at.done) == ("write", 4) and admin.post(f"/api/imports/{import_id}/cancel"))
    assert (admin.state(import_id)["status"], len(shop.column(Product.sku))) == ("cancelled", 6)

    admin.post(f"/api/imports/{import_id}/resume")
    admin.work()
    assert [admin.state(import_id)[name] for name in ("status", "created", "unchanged")] == ["completed", 10, 0]


def test_action_that_does_not_fit_the_imports_state_is_a_409(serve):
    admin = serve(products, Signups())
    done, consumed, waiting = admin.load(ONE_ROW), admin.load("email\na@b.c\n", "signups"), admin.queue(ONE_ROW)

    asked = [(done, "resume"), (waiting, "undo"), (consumed, "undo")]
    assert [admin.post(f"/api/imports/{each}/{action}").status_code for each, action in asked] == [409] * 3
    assert admin.post(f"/api/imports/{done}/cancel").json()["status"] == "completed"


def test_undo_answers_with_what_it_did(admin, shop):
    import_id = admin.load(ONE_ROW)

    undone = admin.post(f"/api/imports/{import_id}/undo").json()

    assert undone == {
        "id": import_id,
        "restored": 0,
        "removed": 1,
        "conflict_count": 0,
        "conflicts": [],
        "conflicts_file": None,
        "warnings": [],
    }
    assert shop.column(Product.sku) == []


def test_each_kind_of_declaration_offers_what_applies_to_it(serve, shop):
    shop.load(ONE_ROW)
    titles = Export("titles", sa.select(Product.title), options=ExportOptions(format="xlsx"))
    admin = serve(products, Signups(), Totals(), titles)

    listed = admin.get("/api/resources").json()["resources"]

    assert [(each["name"], each["importable"], each["exportable"], each["rows"]) for each in listed] == [
        ("products", True, True, 1),
        ("signups", True, False, None),
        ("titles", False, True, None),
        ("totals", False, True, None),
    ]
    assert [field["name"] for field in listed[0]["fields"] if field["required"]] == ["sku", "title"]
    assert admin.get("/api/resources/totals/export").content == b"\xef\xbb\xbfmonth,sum\r\nMay,12\r\n"
    assert admin.get("/api/resources/signups/template").content == b"\xef\xbb\xbfemail\r\n"
    book = openpyxl.load_workbook(io.BytesIO(admin.get("/api/resources/titles/export").content))
    assert list(book.active.values) == [("title",), ("Kettle",)]
    assert admin.get("/api/resources/signups/export").status_code == 404
    assert admin.post("/api/resources/totals/uploads").status_code == 404


def test_export_streams_before_its_rows_end_and_stops_when_the_reader_leaves(serve):
    closed = threading.Event()

    class Endless:
        name, columns = "endless", ("n",)

        def rows(self):
            try:
                while True:
                    yield (1,)
            finally:
                closed.set()

    with serve(Endless()).get("/api/resources/endless/export", stream=True) as response:
        assert response.raw.read(9) == b"\xef\xbb\xbfn\r\n1\r\n"

    assert closed.wait(PATIENCE)


def test_export_whose_query_fails_is_an_error_and_not_an_empty_file(admin, shop):
    shop.sql("drop table products")

    response = admin.get("/api/resources/products/export")

    assert (response.status_code, list(response.json())) == (500, ["error"])
    assert "Its table cannot be read" in admin.get("/").text


def test_file_name_is_neither_a_path_nor_able_to_break_a_header(admin):
    import_id = admin.load("sku,title\na1,\n", file_name='../../pré"\r\nX-Extra: 1.csv')

    state = admin.state(import_id)
    response = admin.get(f"/api/imports/{import_id}/files/rejected")

    assert state["file_name"] == 'pré"  X-Extra: 1.csv'
    assert state["rejected_file"] == f"/tools/data/api/imports/{import_id}/files/rejected"
    assert response.headers["Content-Disposition"] == (
        'attachment; filename="pr____X-Extra__1-rejected.csv"; '
        "filename*=UTF-8''pr%C3%A9%22%20%20X-Extra%3A%201-rejected.csv"
    )
    assert admin.get(f"/api/imports/{import_id}/files/upload").status_code == 404


@pytest.mark.parametrize("header", ["login,age,pin\n", "login,age,pinn\n", ""])
def test_secret_cells_show_nowhere(serve, header):
    admin = serve(accounts)
    admin.load("login,age,pin\nada,1,s3cret-old\n", "accounts")
    upload = admin.upload(f"{header}ada,2,s3cret-new\nbob,x,s3cret-bob\n", "accounts")

    answers = [admin.post(f"/api/uploads/{upload}/inspect"), admin.post(f"/dialog/uploads/{upload}/columns")]
    admin.preview(upload)
    answers.append(admin.dialog(upload, "preview"))
    admin.step(upload, "confirm")
    admin.work()
    answers += [admin.get(f"{root}/imports/{upload}") for root in ("", "/api")]
    answers.append(admin.get("/api/resources/accounts/export?columns=pin"))

    assert [(each.status_code, "s3cret" in each.text) for each in answers] == [(200, False)] * 6


def test_every_json_route_is_documented():
    manual = (ROOT / "docs" / "admin.md").read_text()

    documented = set(re.findall(r"^\| `((?:GET|POST|DELETE) /api/[^`?]+)", manual, re.MULTILINE))

    assert documented == {
        f"{min(each.methods)} {each.path}" for each in (*api.ROUTES, *downloads.ROUTES, *exports.ROUTES[1:])
    }


def test_confirmed_sync_deletes_only_what_its_preview_listed(admin, shop):
    shop.load("sku,title\na1,Kettle\nb,Bolt\nc,Clamp\n")
    upload, options = admin.upload(ONE_ROW), {"mode": "sync", "max_deleted": 9}
    assert admin.preview(upload, **options)["deleted"] == 2
    shop.load("sku,title\nd,Drill\n")
    admin.step(upload, "confirm", **options)
    admin.work()
    outcome = admin.state(upload)
    assert (outcome["deleted"], shop.sql("select sku from products order by sku")) == (2, [("a1",), ("d",)])
    assert "Not deleted: 1 row that the file lacks, and that the preview did not list." in outcome["warnings"]


def test_undo_that_left_rows_lists_them_all_and_is_offered_again(admin, shop):
    import_id = admin.load("sku,title\na,Anvil\nb,Bolt\n")
    shop.sql("update products set stock = 1")
    link = admin.post(f"/api/imports/{import_id}/undo").json()["conflicts_file"]
    assert link.endswith(path := f"/api/imports/{import_id}/files/conflicts")
    assert [line["value"] for line in csv.DictReader(admin.get(path).text.splitlines())] == ["a", "b"]
    assert "Nothing could be undone" in admin.get(f"/imports/{import_id}").text
    for sku, is_offered in (("a", True), ("b", False)):
        shop.sql(f"update products set stock = null where sku = '{sku}'")
        admin.post(f"/imports/{import_id}/undo")
        admin.work()
        assert ("Undo the rest" in admin.get(f"/imports/{import_id}").text) == is_offered


def test_cancelled_import_gives_the_rows_that_it_had_rejected(admin, monkeypatch):
    monkeypatch.setattr("hery_pipelines.importing.progress.RECORD_PROGRESS_SECONDS", -1)
    import_id = admin.queue("sku,title\na,x\nb,Bolt\nc,Clamp\nd,Drill\ne,y\n", batch_size=1)
    admin.work(lambda at: (at.stage, at.done) == ("write", 1) and admin.post(f"/api/imports/{import_id}/cancel"))
    rows = admin.get(f"/api/imports/{import_id}/files/rejected").text.splitlines()
    assert (admin.state(import_id)["status"], [row[:4] for row in rows[1:]]) == ("cancelled", ["a,x,"])


def test_undo_that_waits_for_a_slot_shows_and_is_not_started_twice(admin, shop):
    import_id, slot = admin.load(ONE_ROW), HeldSlot(shop.engine)
    with ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(admin.post, f"/api/imports/{import_id}/undo")
            soon(lambda: admin.state(import_id)["undo_status"] == "waiting")
            assert "The undo is waiting" in admin.get(f"/imports/{import_id}").text
            assert "being undone" in admin.post(f"/api/imports/{import_id}/undo").json()["error"]
        finally:
            slot.release()
    assert (first.result().json()["removed"], admin.state(import_id)["undo_status"]) == (1, None)


def test_undo_whose_process_died_shows_as_broken_off(admin, shop):
    transitions.record_undo(shop.engine, import_id := admin.load(ONE_ROW), "running", UndoRun(key="lost"))
    assert "The undo broke off" in admin.get(f"/imports/{import_id}").text


def test_errors_past_those_of_the_outcome_are_searched(admin):
    import_id = admin.load("sku,title,stock\n" + "".join(f"p{n},Product,X{n}x\n" for n in range(1100)))
    found = [admin.get(f"/api/imports/{import_id}/errors?search={each}").json()["errors"] for each in ("x1050x", "7")]
    assert ([each["sheet_row"] for each in found[0]], found[1][0]["sheet_row"]) == ([1052], 7)
