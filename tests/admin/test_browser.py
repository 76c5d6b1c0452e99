"""The pages in Chromium, mounted under a prefix."""

import io
import re
import threading
from pathlib import Path

import openpyxl
import pytest
from admin.harness import ONE_ROW, PATIENCE, begin, button, download, finish, give_file, notes, shown_counts, shown_rows
from held_slot import HeldSlot
from playwright.sync_api import expect
from sheets import as_workbook
from shop import Product, catalogue, products
from waiting import soon


def test_file_is_uploaded_once_mapped_previewed_and_imported(page, admin, shop):
    shop.load("sku,title\na1,Kettle\n")
    uploads = []
    page.on("request", lambda request: "file_name=" in request.url and uploads.append(request.method))
    begin(page, admin, "SKU,Titel,Amount,Colour\na1,Steel kettle,3,red\nb2,Teapot,4,blue\nc3,Mug,many,red\n")

    expect(page.get_by_label("SKU")).to_have_value("field.sku")
    button(page, "Preview").click()
    expect(page.locator("#problem")).to_be_focused()
    button(page, "Did you mean Title?").click()
    expect(page.get_by_text("2 columns were not recognised")).to_be_visible()
    page.get_by_label("Amount").select_option(label="Stock")
    expect(page.get_by_text("1 column was not recognised")).to_be_visible()
    page.get_by_label("Colour").select_option(label="Leave out")
    button(page, "Preview").click()

    assert shown_counts(page) == {"To create": "1", "To change": "1", "Unchanged": "0", "To reject": "1"}
    assert shown_rows(page, "changes") == [
        ["2", "a1", "Title", "Kettle", "Steel kettle"],
        ["2", "a1", "Stock", "empty", "3"],
    ]
    assert shown_rows(page, "new") == [["3", "b2", "Teapot", "4", "true"]]
    expect(page.get_by_label("Stock, row 4")).to_have_value("many")
    assert shop.column(Product.title) == ["Kettle"]

    assert finish(page, admin, "Import 2 rows") == {"Created": "1", "Changed": "1", "Unchanged": "0", "Rejected": "1"}
    assert shop.sql("select title, stock from products order by id") == [("Steel kettle", 3), ("Teapot", 4)]
    assert uploads == ["POST"]
    page.get_by_role("link", name="Start").click()
    expect(page.get_by_role("region", name="Products")).to_contain_text(
        re.compile("2 rows.*2 accepted, 1 rejected", re.S)
    )


def test_dropped_file_is_taken_and_closing_the_dialog_discards_it(page, admin):
    page.goto(admin.url + "/")
    button(page, "Import").click()
    files = page.evaluate_handle(
        "text => { const t = new DataTransfer(); t.items.add(new File([text], 'dropped.csv')); return t }", ONE_ROW
    )

    page.get_by_text("Drop a file here").dispatch_event("drop", {"dataTransfer": files})
    expect(button(page, "Preview")).to_be_visible()
    expect(page.get_by_role("heading", name="dropped.csv")).to_be_visible()
    assert len(list(Path(".hery/unconfirmed").iterdir())) == 1

    page.keyboard.press("Escape")
    expect(button(page, "Import")).to_be_focused()
    soon(lambda: page.wait_for_timeout(1) or not list(Path(".hery/unconfirmed").iterdir()))


def test_one_choice_each_settles_encoding_date_order_and_decimal_mark(page, admin, shop):
    begin(page, admin, 'sku,title,launched,price\na1,Café set,03/04/2020,"1,250"\n'.encode("cp1252"))

    button(page, "Western European Café").click()
    button(page, "Preview").click()
    button(page, "Month first").click()
    button(page, "Point, as in 1,234.50").click()
    finish(page, admin, "Import 1 row")

    assert shop.sql("select title, launched, price from products") == [("Café set", "2020-03-04", 1250)]


def test_encoding_is_asked_for_when_only_a_late_row_shows_it(page, admin):
    long_rows = "".join(f"p{n},Product,{'x' * 2000}\n" for n in range(600))
    begin(page, admin, ("sku,title,blurb\n" + long_rows + "z9,Crème pot,\n").encode("cp1252"))
    button(page, "Preview").click()
    expect(button(page, "Back")).to_be_visible()

    button(page, "Western European Crème").click()

    expect(button(page, "Import 601 rows")).to_be_enabled()


def test_one_choice_settles_the_sheet(page, admin, shop):
    sheets = {"Notes": [["Notes on this workbook"]], "Stock ": [["sku", "title"], ["a1", "Kettle"]]}
    begin(page, admin, as_workbook(**sheets), "book.xlsx")
    page.get_by_role("radio", name="Stock").check()
    button(page, "Preview").click()
    finish(page, admin, "Import 1 row")

    assert shop.column(Product.title) == ["Kettle"]


def test_sync_shows_what_it_would_delete_and_is_held_to_its_limit(page, admin, shop):
    shop.load("sku,title\na1,Kettle\nb2,Teapot\nc3,Mug\n")
    begin(page, admin, ONE_ROW)
    page.get_by_label("What to do with the rows").select_option("sync")
    button(page, "Preview").click()
    expect(page.get_by_text("This sync would delete 2 of 3 stored rows")).to_be_visible()

    assert [row[1] for row in shown_rows(page, "changes")] == ["b2", "c3"]
    button(page, "Back").click()
    page.get_by_text("More options").click()
    page.get_by_label("Most deleted rows").fill("two")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text('"Most deleted rows" cannot be used: give a count')
    page.get_by_label("Most deleted rows").fill("1")
    button(page, "Preview").click()
    button(page, "Allow 2 rows to be deleted").click()

    assert shown_counts(page)["To delete"] == "2"
    assert finish(page, admin, "Import 1 row and delete 2")["Deleted"] == "2"
    assert shop.column(Product.sku) == ["a1"]
    page.goto(admin.url + "/")
    expect(page.get_by_text("1 accepted, 2 deleted")).to_be_visible()


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        (
            "scan.pdf",
            10,
            'There is no format "pdf". The formats are csv, tsv, xlsx, xls, ods. Save the table in one of them.',
        ),
        ("big.csv", 1024 * 1024 + 1, "This file is larger than 1 MB. Split it, or have HERY_MAX_FILE_MB raised."),
    ],
)
def test_refused_upload_says_why_and_another_can_follow(page, admin, monkeypatch, name, size, message):
    monkeypatch.setenv("HERY_MAX_FILE_MB", "1")

    begin(page, admin, b"x" * size, name)
    expect(page.get_by_role("alert")).to_have_text(message)

    give_file(page, ONE_ROW)
    expect(button(page, "Preview")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_waiting_preview_can_be_skipped(page, admin, shop):
    admin.queue(ONE_ROW)
    slot = HeldSlot(shop.engine, "dry_run")
    try:
        begin(page, admin, ONE_ROW)
        button(page, "Preview").click()

        button(page, "Import without the preview").click()
        expect(page.get_by_role("heading", name="Waiting: number 2 in line")).to_be_visible()
    finally:
        slot.release()


def test_page_follows_an_import_through_waiting_progress_cancel_and_resume(page, admin, shop, monkeypatch):
    monkeypatch.setattr("hery_pipelines.importing.progress.RECORD_PROGRESS_SECONDS", -1)
    ahead, import_id = admin.queue(ONE_ROW), admin.queue(catalogue(10), batch_size=2)
    page.goto(f"{admin.url}/imports/{import_id}")
    expect(page.get_by_role("heading", name="Waiting: number 2 in line")).to_be_visible()
    admin.post(f"/api/imports/{ahead}/cancel")
    expect(page.get_by_role("heading", name="Waiting: next in line")).to_be_visible()

    go_on = threading.Event()
    worker = threading.Thread(
        target=admin.work, args=[lambda at: (at.stage, at.done) == ("write", 4) and go_on.wait(PATIENCE)]
    )
    worker.start()
    try:
        expect(page.get_by_text("4 of 10 rows")).to_be_visible()
        assert page.get_by_role("progressbar", name="Saving").evaluate("bar => bar.position") == 0.4
        button(page, "Cancel import").click()
        expect(page.get_by_role("heading", name="Stopping")).to_be_visible()
    finally:
        go_on.set()
        worker.join()

    assert shown_counts(page) == {"Created": "6", "Changed": "0", "Unchanged": "0", "Rejected": "0", "Not reached": "4"}
    assert finish(page, admin, "Resume") == {"Created": "10", "Changed": "0", "Unchanged": "0", "Rejected": "0"}


def test_errors_are_paged_filtered_and_searched(page, admin):
    content = "sku,title,stock\n" + "".join(f"p{n},Product,x\n" for n in range(60)) + "q,,1\nr,No,1\n"
    page.goto(f"{admin.url}/imports/{admin.load(content)}")
    rows = page.locator("table.errors tbody th")

    expect(rows).to_have_text([str(n) for n in range(2, 52)])
    page.get_by_role("link", name="Next").click()
    expect(rows).to_have_text([str(n) for n in range(52, 64)])
    page.get_by_role("link", name="Title 2").click()
    expect(rows).to_have_text(["62", "63"])
    page.get_by_role("link", name="Empty 1").click()
    expect(rows).to_have_text(["62"])
    for search, found in (("57", "57"), ("no", "63")):
        page.get_by_label("Find a row or value").fill(search)
        page.keyboard.press("Enter")
        expect(rows).to_have_text([found])


def test_rejected_rows_are_downloaded_mended_and_uploaded_as_an_amendment(page, admin, shop):
    content = "sku,Name,launched,stock\na1,Kettle,25/03/2020,NULL\nb2,Teapot,03/04/2020,many\n"
    first = admin.load(content, file_name="list.csv", column_map={"Name": "title"}, null_values=["NULL"])
    page.goto(f"{admin.url}/imports/{first}")

    name, rejected = download(page, page.get_by_role("link", name="Download rejected rows"))
    button(page, "Upload mended file").click()
    give_file(page, rejected.replace(b",many,", b",NULL,"), name)
    expect(page.get_by_label("Date order").locator("option:checked")).to_have_text("As in the first file: Day first")
    button(page, "Preview").click()
    finish(page, admin, "Import 1 row")

    assert name == "list-rejected.csv"
    assert shop.sql("select title, launched, stock from products where sku = 'b2'") == [("Teapot", "2020-04-03", None)]
    expect(page.get_by_role("link", name="an earlier import")).to_have_attribute("href", f"/tools/data/imports/{first}")
    page.get_by_role("link", name="an earlier import").click()
    expect(page.get_by_text("Mended by list-rejected.csv (imported).")).to_be_visible()


def test_undo_asks_first_and_lists_the_rows_that_stay(page, admin, shop):
    page.goto(f"{admin.url}/imports/{admin.load(ONE_ROW + 'b2,Teapot')}")
    shop.sql("update products set title = 'Edited' where sku = 'b2'")
    button(page, "Undo").click()
    button(page, "Keep it").click()
    assert shop.column(Product.sku) == ["a1", "b2"]

    button(page, "Undo").click()
    button(page, "Undo import").click()
    button(page, "Cancel the undo").click()
    button(page, "Undo").click()
    button(page, "Undo import").click()
    expect(page.get_by_role("heading", name="The undo is waiting")).to_be_visible()
    assert admin.post(page.url.removeprefix(admin.url) + "/undo").ok
    admin.work()

    expect(page.get_by_text("1 row removed, 0 restored, 1 left as it is.")).to_be_visible()
    expect(page.get_by_role("region", name="Not undone")).to_contain_text("it was edited after the import")
    assert shop.column(Product.sku) == ["b2"]
    expect(button(page, "Undo")).to_have_count(0)


def test_export_menu_gives_csv_xlsx_and_the_template(page, admin, shop):
    shop.load(ONE_ROW)
    page.goto(admin.url + "/")

    def export(label):
        page.locator("summary").click()
        return download(page, page.get_by_text(label, exact=True).last)

    (csv_name, text), (xlsx_name, book), template = map(export, ("CSV", "Excel (XLSX)", "Empty template, CSV"))

    assert re.fullmatch(r"products-\d{4}-\d\d-\d\d\.csv", csv_name) and xlsx_name == csv_name[:-3] + "xlsx"
    assert text == shop.dump()
    assert [row[:2] for row in openpyxl.load_workbook(io.BytesIO(book)).active.values] == [
        ("sku", "title"),
        ("a1", "Kettle"),
    ]
    assert template == ("products-template.csv", text.splitlines(keepends=True)[0])


def test_large_export_recommends_csv_and_a_sheet_too_small_is_not_offered(page, admin, shop, monkeypatch):
    monkeypatch.setattr("hery_pipelines.admin.pages.LARGE_SHEET_ROWS", 2)
    monkeypatch.setattr("hery_pipelines.admin.pages.MAX_ROWS", 4)

    def menu(rows):
        shop.load(catalogue(rows))
        page.goto(admin.url + "/")
        page.locator("summary").click()
        return [(each.inner_text(), each.is_enabled()) for each in page.locator(".items button").all()[2:]]

    assert menu(2) == [("CSV", True), ("Excel (XLSX)", True)]
    assert menu(3) == [("CSV\nRecommended for this many rows", True), ("Excel (XLSX)\nSlow to open at this size", True)]
    assert menu(4)[1] == ("Excel (XLSX)\nMore rows than a sheet can hold", False)


def test_user_without_a_scope_gives_one_to_import_and_to_export(page, serve, shop):
    admin = serve(notes)
    page.goto(admin.url + "/")
    button(page, "Import").click()
    scope = page.get_by_role("dialog").get_by_label("Tenant id")
    scope.fill("seven")
    give_file(page, "code\na\n")
    expect(page.get_by_role("alert")).to_contain_text('"seven"')

    for value in ("6", "7"):  # The second takes back the preview that was made for the first.
        scope.fill(value)
        page.keyboard.press("Tab")
        button(page, "Preview").click()
        shown_counts(page)
    finish(page, admin, "Import 1 row")
    assert shop.sql("select tenant_id, code from notes") == [(7, "a")]

    page.goto(admin.url + "/")
    expect(page.get_by_text("Tenant id 7")).to_be_visible()
    page.locator("summary").click()
    page.get_by_label("Tenant id").fill("7")
    assert download(page, button(page, "CSV").last)[1].endswith(b"\r\na,\r\n")


def test_markup_in_cells_headers_and_names_stays_text(page, serve, shop):
    markup = '"><img src=x id=made>'
    cell = '"' + markup.replace('"', '""') + '"'
    admin = serve(products, identify=lambda _: (markup, None))
    shop.load(ONE_ROW)
    made = page.locator("#made")

    begin(page, admin, f"sku,{cell},stock\na1,{cell},1\nb2,Teapot,{cell}\n", markup + ".csv")
    page.get_by_label(markup, exact=True).select_option(label="Title")
    expect(made).to_have_count(0)
    button(page, "Preview").click()
    shown_counts(page)
    expect(made).to_have_count(0)
    finish(page, admin, "Import 1 row")

    expect(page.get_by_role("heading", level=1)).to_have_text(markup + ".csv")
    assert shown_rows(page, "changes")[0] == ["2", "a1", "Title", "Kettle", markup]
    assert markup in shown_rows(page, "errors")[0][3]
    expect(made).to_have_count(0)


def test_keyboard_alone_imports_and_exports(page, admin, shop):
    def tab_to(control):
        control.wait_for()
        for _ in range(40):
            if control.evaluate("it => it === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {control}")

    page.goto(admin.url + "/")
    tab_to(page.locator("summary"))
    with page.expect_download() as export:
        for key in ("Enter", "ArrowDown", "Enter"):
            page.keyboard.press(key)
    assert export.value.suggested_filename.endswith(".xlsx")
    expect(page.locator("summary")).to_be_focused()

    page.keyboard.press("Shift+Tab")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
        expect(page.get_by_label("Choose a file")).to_be_focused()
        page.keyboard.press("Space")
    chooser.value.set_files({"name": "a.csv", "mimeType": "text/csv", "buffer": b"sku,What\na1,Kettle\n"})
    tab_to(page.get_by_label("What", exact=True))
    page.keyboard.press("t")
    expect(page.locator("[data-blocked]")).to_have_count(0)
    expect(page.get_by_label("What", exact=True)).to_be_focused()
    for label in ("Preview", "Import 1 row"):
        tab_to(button(page, label))
        page.keyboard.press("Enter")
    page.wait_for_url("**/imports/*")
    admin.work()

    assert shop.column(Product.title) == ["Kettle"]


def test_nothing_is_wider_than_a_narrow_screen(page, admin):
    page.set_viewport_size({"width": 320, "height": 640})
    long = "w" * 120
    overflowing = """() => [...document.querySelectorAll("html, .body, .items, .listing, footer")]
        .filter(it => it.checkVisibility() && (it.scrollWidth > it.clientWidth || it.getBoundingClientRect().left < 0))
        .map(it => it.className || it.tagName)"""

    begin(page, admin, f"sku,title,{long}\na1,Kettle,{long}\nb2,{long},x\n", f"{long}.csv")
    page.get_by_label(long, exact=True).select_option(label="Leave out")
    assert page.evaluate(overflowing) == []
    button(page, "Preview").click()
    shown_counts(page)
    assert page.evaluate(overflowing) == []
    finish(page, admin, "Import 1 row")
    assert page.evaluate(overflowing) == []
    page.goto(admin.url + "/")
    page.locator("summary").click()
    assert page.evaluate(overflowing) == []


def test_sign_in_leads_back_to_the_page_and_sign_out_ends_it(page, serve, monkeypatch):
    monkeypatch.setenv("HERY_ADMIN_TOKEN", "a-token-of-enough-length")
    admin = serve(products)
    page.goto(admin.url + "/resources/products?page=2")

    page.get_by_label("Access token").fill("wrong")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_have_text("That is not the token. Check it, and try again.")
    page.get_by_label("Access token").fill("a-token-of-enough-length")
    button(page, "Sign in").click()

    expect(page).to_have_url(admin.url + "/resources/products?page=2")
    button(page, "Import").click()
    give_file(page, ONE_ROW)
    expect(button(page, "Preview")).to_be_visible()
    button(page, "Close").click()
    button(page, "Sign out").click()
    expect(page.get_by_label("Access token")).to_be_visible()
