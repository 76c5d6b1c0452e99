"""The pages in Chromium under second taps, lost requests and a proxy, and exports that fail."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from admin.harness import ONE_ROW, Client, begin, button, download, finish, shown_counts
from playwright.sync_api import expect
from shop import Product, catalogue, products
from waiting import soon
from workbooks import opened

from hery_pipelines import Export


def tap_twice(page, control, milliseconds):
    control.click(trial=True)
    box = control.bounding_box()
    for pause in (milliseconds, 300):
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.wait_for_timeout(pause)


@pytest.mark.parametrize("milliseconds", [50, 500])
def test_second_tap_neither_imports_nor_discards(page, admin, milliseconds):
    page.set_viewport_size({"width": 390, "height": 700})
    begin(page, admin, "sku,Name\na1,Kettle\n")
    page.get_by_label("Name", exact=True).select_option(label="Title")
    tap_twice(page, button(page, "Preview"), milliseconds)
    shown_counts(page)
    assert admin.get("/api/resources/products/imports").json() == {"imports": []}
    tap_twice(page, button(page, "Back"), milliseconds)
    button(page, "Choose another file").click()
    button(page, "Keep the file that I chose").click()
    expect(page.get_by_label("Name", exact=True)).to_have_value("field.title")


def lose_answer(route):
    route.fetch()
    route.abort()


@pytest.mark.parametrize("step", ["columns", "check", "preview", "confirm"])
def test_lost_answer_changes_nothing(page, admin, shop, step):
    page.route(f"**/dialog/uploads/*/{step}", lose_answer, times=1)
    begin(page, admin, ONE_ROW)
    button(page, "Preview").click()
    assert finish(page, admin, "Import 1 row")["Created"] == "1"


def test_choice_outlasts_an_outage_and_an_imported_file_leads_to_its_page(page, admin, shop):
    begin(page, admin, "sku,Name\na1,Kettle\n")
    page.get_by_label("Name", exact=True).wait_for()
    page.route("**/dialog/uploads/**", lambda route: route.abort(), times=3)
    page.get_by_label("Name", exact=True).select_option(label="Title")
    expect(button(page, "Try again")).to_be_visible()
    button(page, "Preview").click()
    page.route("**/confirm", lose_answer, times=3)
    button(page, "Import 1 row").click()
    expect(button(page, "Try again")).to_be_visible()
    assert finish(page, admin, "Back")["Created"] == "1"


def test_first_page_follows_its_imports(page, admin):
    admin.queue(ONE_ROW)
    page.goto(admin.url + "/")
    expect(page.get_by_text("Waiting")).to_be_visible()
    admin.work()
    expect(page.get_by_text("1 accepted")).to_be_visible()
    expect(page.get_by_text("1 row", exact=True)).to_be_visible()


def test_columns_and_rows_of_an_export_are_chosen_and_counted(page, admin, shop):
    shop.load(catalogue(10))
    page.goto(admin.url + "/")
    page.locator("summary").click()
    expect(page.locator(".items [role=group]").first).to_contain_text("To edit and import again")
    assert b"hery_base" in download(page, button(page, "CSV").first)[1]
    page.locator("summary").click()
    page.get_by_role("link", name="Choose columns and rows").click()
    expect(page.locator("output")).to_have_text("10 rows")
    page.get_by_label("Only rows with this Brand").fill("Brand 1")
    page.get_by_role("checkbox", name="Sku").uncheck()
    expect(page.locator("output")).to_contain_text('"To edit and import again" cannot be used')
    page.get_by_label("What it is for").select_option("false")
    expect(page.locator("output")).to_have_text("2 rows")
    book = opened(download(page, button(page, "Download"))[1])
    assert [row[0] for row in book.active.values] == ["title", "Product 1", "Product 6"]


@pytest.mark.parametrize("rows_before", [0, 20_000])
def test_cell_that_no_workbook_can_hold_is_explained_on_the_page(page, admin, shop, rows_before):
    shop.load(catalogue(rows_before))
    shop.load(f"sku,title,blurb\nz,Long,{'x' * 40_000}\n")
    page.goto(admin.url + "/")
    page.locator("summary").click()
    button(page, "Excel (XLSX)").first.click()
    expect(page.get_by_role("alert")).to_contain_text(f'Row {rows_before + 2}, column "blurb"')


def test_report_shows_its_period(page, serve):
    page.goto(serve(Export("sold", lambda start, end: sa.select(Product.sku), schedule="@monthly")).url + "/")
    expect(page.get_by_text("Scheduled report, from 01")).to_contain_text("00:00 UTC")


@contextmanager
def nginx(upstream, folder):
    """With its defaults, which name the upstream as the Host."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    paths = "".join(
        f"{each}_temp_path {folder}/{each};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    server = f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; }} }}"
    settings = (
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {paths} {server} }}"
    )
    (folder / "nginx.conf").write_text(settings)
    with subprocess.Popen([NGINX, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            soon((folder / "pid").exists)
            yield port
        finally:
            process.terminate()


NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


@pytest.mark.skipif(not NGINX, reason="`apt-get install nginx-light`")
@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
def test_main_path_behind_nginx_without_tls(page, serve, shop, tmp_path, monkeypatch):
    without_token = serve(products, prefix="")
    monkeypatch.setenv("HERY_ADMIN_TOKEN", "a-token-of-enough-length")
    direct, seen = serve(products, prefix=""), set()
    page.on("request", lambda request: request.method == "POST" and seen.update(request.all_headers()))
    with nginx(direct.url, tmp_path) as port:
        # A browser sends no Sec-Fetch-Site to a name that is neither secure nor local.
        admin = Client(f"http://admin.test:{port}", shop.engine, [products])
        page.goto(admin.url)
        page.get_by_label("Access token").fill("a-token-of-enough-length")
        button(page, "Sign in").click()
        button(page, "Import").wait_for()
        begin(page, admin, "sku,Name,stock\na1,Kettle,few\n")
        page.get_by_label("Name", exact=True).select_option(label="Title")
        button(page, "Preview").click()
        page.get_by_label("Stock, row 2").fill("3")
        page.keyboard.press("Control+Enter")
        finish(page, admin, "Import 1 row")
        assert shop.sql("select title, stock from products") == [("Kettle", 3)]
        button(page, "Undo").click()
        button(page, "Undo import").click()
        page.get_by_role("heading", name="The undo is waiting").wait_for()
        admin.work()
        expect(page.get_by_text("This import was undone")).to_be_visible()
    assert ("origin" in seen, "sec-fetch-site" in seen) == (True, False)
    with nginx(without_token.url, tmp_path) as port:
        assert Client(f"http://127.0.0.1:{port}").get("/api/resources").status_code == 403
