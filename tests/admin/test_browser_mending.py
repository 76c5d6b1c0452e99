"""A file is mapped and mended in Chromium, without going back to the spreadsheet."""

from admin.harness import ONE_ROW, accounts, begin, button, finish, give_file, shown_counts, shown_rows
from playwright.sync_api import expect
from sheets import as_workbook
from shop import Product

TITLES = "select sku, title from products order by id"


def column(page, name):
    return page.get_by_label(name, exact=True)


def preview(page, admin, content, name="file.csv"):
    begin(page, admin, content, name)
    button(page, "Preview").click()
    return shown_counts(page)


def test_header_row_is_chosen_from_the_first_rows_or_is_none(page, admin, shop):
    begin(page, admin, "Stock,list\nfor,March\nCode,Name\na1,Kettle\n")
    page.get_by_text("Headers in row 1").click()
    page.get_by_role("radio", name="Row 3").check()
    expect(column(page, "Code")).to_be_visible()
    expect(page.get_by_role("radio", name="Row 1")).to_be_visible()
    page.get_by_role("radio", name="The file has no headers").check()
    column(page, "Column A").select_option(label="Sku")
    column(page, "Column B").select_option(label="Title")
    button(page, "Preview").click()
    assert finish(page, admin, "Import 4 rows")["Created"] == "4"


def test_unheaded_repeated_and_joined_columns_and_a_constant(page, admin, shop):
    begin(page, admin, "sku,blurb,blurb,,Qty,Qty\na1,Big,red,4001,3,9\n")
    button(page, "Join the columns for Blurb").click()
    column(page, "Column D").select_option(label="Barcode")
    column(page, "Qty").first.select_option(label="Leave out")
    column(page, "Qty").last.select_option(label="Stock")
    page.locator("#needed").get_by_label("Title").fill("Kettle")
    button(page, "Preview").click()
    finish(page, admin, "Import 1 row")
    assert shop.sql("select title, blurb, barcode, stock from products") == [("Kettle", "Big red", "4001", 9)]


def test_typing_in_a_field_list_goes_on_after_the_first_letter(page, admin):
    begin(page, admin, "sku,title,Text\na1,Kettle,x\n")
    column(page, "Text").focus()
    with page.expect_response("**/columns"):
        page.keyboard.press("b")
    page.keyboard.type("lu")
    expect(column(page, "Text")).to_have_value("field.blurb")


def test_each_sheet_keeps_its_own_choices(page, admin):
    begin(
        page,
        admin,
        as_workbook(One=[["sku", "Text"], ["a1", "Kettle"]], Two=[["sku", "Text"], ["b2", "Mug"]]),
        "a.xlsx",
    )
    column(page, "Text").select_option(label="Title")
    page.get_by_role("radio", name="Two").check()
    expect(column(page, "Text")).to_have_value("")
    column(page, "Text").select_option(label="Blurb")
    page.get_by_role("radio", name="One").check()
    expect(column(page, "Text")).to_have_value("field.title")


def test_wrong_encoding_can_be_changed_and_no_two_samples_are_alike(page, admin, shop):
    begin(page, admin, "sku,title\na1,Café set\nb2,Dvořák jug\n".encode("cp1250"))
    page.get_by_role("button", name="Western European").click()
    samples = page.locator(".ask small").all_inner_texts()
    assert len(set(samples)) == len(samples) > 2
    button(page, "Central European Café, Dvořák").click()
    button(page, "Preview").click()
    finish(page, admin, "Import 2 rows")
    assert shop.column(Product.title) == ["Café set", "Dvořák jug"]


def test_unknown_names_are_used_found_created_or_left_empty(page, admin, shop):
    shop.load("sku,title,brand\nx,Old one,Acme Tools\ny,Other,Zenith\n")
    preview(page, admin, "sku,title,brand\na,Axe,Acme Tols\nb,Bat,Acme Tols\nc,Cup,ZN\nd,Die,None\ne,Egg,Newco\n")

    def value(name):
        return page.get_by_role("group", name=f"{name} in Brand")

    expect(value("Acme Tols")).to_contain_text("Will be created Brand, in 2 rows")
    button(value("Acme Tols"), "Use Acme Tools").click()
    value("ZN").get_by_label("Another value").fill("zen")
    expect(page.locator("#names option")).to_have_text(["Zenith"])
    value("ZN").get_by_label("Another value").fill("Zenith")
    for choice in ("Leave empty", "Create it"):
        button(value("Newco"), choice).click()
    button(value("None"), "Leave empty").click()
    button(page, "Check again").click()
    expect(page.locator("#values li")).to_have_count(1)
    finish(page, admin, "Import 5 rows")
    assert shop.column(Product.brand_id)[2:] == [1, 1, 2, None, 3]


def test_grid_is_edited_by_keyboard_and_what_was_shown_is_imported(page, admin, shop):
    rows = "a,Axe,ask\nb,Bat,ask\nc,Cup,few\nd,Die,lots\ne,Egg,n/a\nf,Fan,ask\n"
    assert preview(page, admin, "sku,title,stock\n" + rows)["To reject"] == "6"
    button(page, 'Read "n/a" as empty').click()
    expect(button(page, "Import 1 row")).to_be_visible()
    page.get_by_label("Stock, row 2").focus()
    for text, key in (
        ("7", "Enter"),
        ("", "ArrowDown"),
        ("3", "Enter"),
        ("4", "Enter"),
        ("", "ArrowUp"),
        ("", "Escape"),
    ):
        if text:
            page.keyboard.press("Control+a")
            page.keyboard.type(text)
        page.keyboard.press(key)
    expect(page.get_by_label("Stock, row 5")).to_have_value("lots")
    button(page, "Replace all 3 alike").click()
    button(page, "Skip row 5").click()
    page.get_by_label("Title, row 4").fill("Tea cup")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#settings")).to_contain_text('Row 4, Stock "3" Edited')
    assert finish(page, admin, "Import 5 rows")["Rejected"] == "0"
    assert list(zip(*shop.sql("select title, stock from products order by id"), strict=True)) == [
        ("Axe", "Bat", "Tea cup", "Egg", "Fan"),
        (7, 7, 3, None, 7),
    ]


def test_edit_that_was_not_checked_is_never_imported_unseen(page, admin, shop):
    preview(page, admin, "sku,title,stock\na,Axe,1\nb,Bat,x\n")
    page.get_by_label("Stock, row 3").fill("2")
    button(page, "Import 1 row").evaluate("it => { document.activeElement.blur(); it.click() }")
    expect(button(page, "Import 2 rows")).to_be_visible()
    assert admin.get("/api/resources/products/imports").json() == {"imports": []}


def test_closing_asks_before_it_discards_edits(page, admin):
    preview(page, admin, "sku,title\na,x\n")
    button(page, "Skip row 2").click()
    expect(button(page, "Keep row 2")).to_be_visible()
    page.once("dialog", lambda question: question.dismiss())
    button(page, "Close").click()
    expect(button(page, "Keep row 2")).to_be_visible()


def test_grid_pages_filters_and_finds_among_100000_errors(page, admin):
    content = "sku,title,stock\n" + "".join(f"p{n},Product,x{n % 2}\n" for n in range(100_000)) + "q,No,1\n"
    assert preview(page, admin, content)["To reject"] == "100,001"
    rows = page.locator(".grid tbody th")
    page.locator("#grid").get_by_role("link", name="Last").click()
    expect(rows).to_have_text(["100002"])
    page.get_by_label("Find a row or value").fill("p77777")
    page.keyboard.press("Enter")
    expect(rows).to_have_text(["77779"])
    page.get_by_label("Stock, row 77779").fill("1")
    page.keyboard.press("Tab")
    button(page, "Replace all 50,000 alike").click()
    page.get_by_role("link", name="Title: Not valid, 1 row").click()
    expect(rows).to_have_text(["100002"])
    button(page, "Check again").click()
    expect(button(page, "Import 50,000 rows")).to_be_visible()


def test_result_page_mends_its_rejected_rows_as_an_amendment(page, admin, shop):
    first = admin.load("sku,Name\na1,Café\nb2,é\n".encode("cp1252"), column_map={"Name": "title"}, encoding="cp1252")
    page.goto(f"{admin.url}/imports/{first}")
    button(page, "Mend the rejected rows here").click()
    page.get_by_label("Title, row 2").fill("Thé set")
    page.keyboard.press("Tab")
    button(page, "Check again").click()
    expect(page.locator("#settings")).to_contain_text("Columns Name: title As in the first file")
    finish(page, admin, "Import 1 row")
    assert (shop.sql(TITLES), admin.state(page.url[-32:])["amends"]) == ([("a1", "Café"), ("b2", "Thé set")], first)


def test_refused_file_is_opened_in_the_dialog_with_its_mode(page, admin, shop):
    shop.load(ONE_ROW)
    content = "sku,Name\na1,Pot\nb2,Mug\n"
    page.goto(f"{admin.url}/imports/{admin.load(content, mode='update')}")
    button(page, "Mend this file here").click()
    column(page, "Name").select_option(label="Title")
    button(page, "Preview").click()
    finish(page, admin, "Import 1 row")
    assert shop.sql(TITLES) == [("a1", "Pot")]


def test_conflict_is_named_by_its_key_and_settled_by_one_button(page, admin, shop):
    shop.load("sku,title,stock\na1,Kettle,1\n")
    edited = shop.text(admin.declarations[0], editable=True).replace("Kettle", "Teapot").replace(",1,", ",2,")
    shop.sql("update products set stock = 5")
    preview(page, admin, edited)
    expect(page.get_by_label("Sku, row 2")).to_have_value("a1")
    button(page, "Keep the stored value").click()
    expect(button(page, "Import 1 row")).to_be_visible()
    assert [row[1:] for row in shown_rows(page, "changes")] == [
        ["a1", "Title", "Kettle", "Teapot"],
        ["a1", "Stock", "5", "Kept The file has 2"],
    ]


def test_choices_come_back_for_the_same_headers_until_they_are_forgotten(page, admin, shop):
    begin(page, admin, "sku,Name,launched\na1,Kettle,03/04/2020\n", "march.csv")
    column(page, "Name").select_option(label="Title")
    button(page, "Preview").click()
    button(page, "Day first").click()
    finish(page, admin, "Import 1 row")
    begin(page, admin, "Name,sku\nMug,b2\n")
    expect(button(page, "Last time: Title")).to_be_visible()
    begin(page, admin, "SKU,name,launched\nb2,Mug,05/06/2020\n")
    expect(page.locator("#recalled")).to_contain_text("march.csv")
    expect(page.locator("#recalled li")).to_contain_text(["Date order Day first Remembered"])
    expect(column(page, "name")).to_have_value("field.title")
    button(page, "Forget these choices").click()
    expect(column(page, "name")).to_have_value("")
    assert admin.get("/api/resources/products/remembered").json() == {"remembered": []}


def test_secret_cells_show_nowhere(page, serve):
    admin = serve(accounts)
    page.goto(admin.url + "/")
    button(page, "Import").click()
    give_file(page, "login,age,pin\nann,x,s3cret\ns3cret,1,2,3\nbob,4,s3cret\n")
    button(page, "Preview").click()
    assert shown_counts(page)["To reject"] == "2"
    assert (shown_rows(page, "new"), "s3cret" in page.content()) == ([["4", "bob", "4", "***"]], False)


def test_slow_click_after_typing_does_what_the_button_said(page, admin, shop):
    preview(page, admin, "sku,title,stock\na,Kettle,x\nb,Toaster,x\nc,Fine,1\n")
    page.get_by_label("Stock, row 2").fill("5")
    button(page, "Skip row 2").hover()
    with page.expect_response("**/dialog/uploads/**") as answer:
        page.mouse.down()
    answer.value.finished()
    page.wait_for_timeout(200)
    page.mouse.up()
    expect(button(page, "Keep row 2")).to_be_visible()
    expect(page.get_by_label("Stock, row 3")).to_have_value("x")


def test_cells_without_a_header_are_dropped_from_one_row(page, admin, shop):
    preview(page, admin, "sku,title,stock\na,Nuts, salted,3\nb,Peas, green,4\n")
    page.get_by_label("Title, row 2").fill("Nuts, salted")
    page.get_by_label("Stock, row 2").fill("3")
    page.locator("#row-2").get_by_role("button", name="Drop the cells without a header").click()
    button(page, "Check again").click()
    finish(page, admin, "Import 1 row")
    assert shop.sql("select title, stock from products") == [("Nuts, salted", 3)]


def test_word_is_read_as_empty_in_its_own_column_alone(page, admin, shop):
    preview(page, admin, "sku,title,stock,blurb\nNA,Kettle,NA,NA\n")
    button(page, 'Read "NA" as empty').click()
    finish(page, admin, "Import 1 row")
    assert shop.sql("select sku, stock, blurb from products") == [("NA", None, "NA")]
