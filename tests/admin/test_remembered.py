"""Which choices come back for which file, and the routes that list a preview's rows and a lookup's names."""

import time
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa
from admin.harness import ONE_ROW, accounts, notes
from shop import Product, new_base, products, schema

from hery_pipelines import Lookup, Resource
from hery_pipelines.admin.labels import reword_remedy
from hery_pipelines.dropfolder.local import open_drop_folder
from hery_pipelines.options import ImportOptions
from hery_pipelines.registry import Registry
from hery_pipelines.remedies import Remedy
from hery_pipelines.runs.prune import prune

NAME = "column", "Name", "field.title"


def dropped(admin, content, folder="products"):
    (path := Path("uploads", folder, "dropped.csv")).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    drop_folder = open_drop_folder(Registry(admin.declarations), admin.engine)
    seen = drop_folder.sweep({}, time.monotonic() + 60)
    drop_folder.sweep({name: each._replace(since=0) for name, each in seen.items()}, time.monotonic() + 60)
    admin.work()
    return admin.state(admin.get(f"/api/resources/{folder.split('/')[0]}/imports").json()["imports"][0]["id"])


@pytest.mark.parametrize("engine", ["sqlite", "postgres"], indirect=True)
def test_drop_folder_uses_the_choices_of_an_exact_match_even_after_pruning(admin, shop):
    choices = [NAME, ("value", "brand", "AC", "Acme"), ("option", "date_order", "mdy"), ("constant", "stock", "4")]
    never = [("option", "mode", "create"), ("option", "max_rejected", "0"), ("cell", 2, "title", "Edited")]
    never += [("skip", 3, "yes"), ("replace", "title", "Mug", "Jug")]
    admin.through_dialog(
        admin.upload("sku,Name,brand,launched\na1,Pot,AC,\nz,x,,\n", file_name="march.csv"), *choices, *never
    )
    prune(shop.engine, timedelta())
    outcome = dropped(admin, "A title\n\nSKU,name,brand,launched\na1,Mug,AC,03/04/2020\nb2,x,,\n")
    assert (outcome["updated"], outcome["rejected"], '"march.csv"' in outcome["warnings"][0]) == (1, 1, True)
    assert shop.text(products, columns=["title", "brand", "launched", "stock"]).split()[1] == "Mug,Acme,2020-03-04,4"
    assert dropped(admin, "sku,Name,brand\nc3,Cup,AC\n")["status"] == "refused"


def test_remembered_encoding_and_header_row_are_used_only_where_they_fit(admin, shop):
    content = "sku,title\nsku,Name\n{},Café\n"
    reading = ("option", "encoding", "cp1252"), ("option", "header_row", "2")
    admin.through_dialog(admin.upload(content.format("a").encode("cp1252")), *reading, NAME)
    dropped(admin, content.format("b").encode("cp1252"))
    dropped(admin, content.format("c"))
    dropped(admin, "sku,Name\nd,Café\n")
    assert shop.column(Product.title) == ["Café"] * 4


def test_amendment_adds_to_what_is_remembered(admin):
    first = admin.through_dialog(admin.upload("sku,Name,listed\na1,Pot,yes\nb2,Mug,maybe\n"), NAME)
    mended = admin.upload(admin.get(f"/api/imports/{first['id']}/files/rejected").content)
    admin.through_dialog(mended, ("amends", first["id"]), ("value", "listed", "maybe", "no"))
    (known,) = admin.get("/api/resources/products/remembered").json()["remembered"]
    assert (known["choices"]["columns"], known["choices"]["values"]) == ({"Name": "title"}, {"listed": {"maybe": "no"}})
    assert admin.call("DELETE", f"/api/resources/products/remembered/{known['id']}").status_code == 204
    assert dropped(admin, "sku,Name,listed\nc3,Cup,no\n")["status"] == "refused"


def by_header(request):
    return "ada", {"tenant_id": int(request.headers["X-User"])}


def test_choices_stay_within_their_scope(serve):
    one, other = map(serve(notes, identify=by_header).as_user, "12")
    one.through_dialog(one.upload("Ref\na\n", "notes"), ("column", "Ref", "field.code"))
    assert [dropped(user, "Ref\nb\n", f"notes/{n}")["status"] for n, user in ((1, one), (2, other))] == [
        "completed",
        "refused",
    ]
    assert "Last time" not in other.dialog(other.upload("Ref,size\na,1\n", "notes"), "columns").text


def test_another_scopes_names_are_neither_found_nor_suggested(serve, shop):
    Model = new_base()

    class Client(Model):
        tenant_id, name = sa.Column(sa.Integer), sa.Column(sa.Text)

    class Job(Model):
        tenant_id, code, client_id = sa.Column(sa.Integer), sa.Column(sa.Text), sa.Column(sa.ForeignKey("clients.id"))

    lookups = {"client": Lookup(Client.name)}
    jobs = Resource(shop.create(Job), schema(code=str, client=str), key="code", scope="tenant_id", lookups=lookups)
    shop.sql("insert into clients (tenant_id, name) values (1, 'Acme 100%'), (1, 'Acme 1000'), (2, 'Acme 200')")
    user = serve(jobs, identify=by_header).as_user("1")
    found = [
        user.get("/api/resources/jobs/names", params={"field": "client", "search": each}).json()
        for each in ("acme", "0%")
    ]
    assert [each["names"] for each in found] == [["Acme 100%", "Acme 1000"], ["Acme 100%"]]
    (unmatched,) = user.preview(user.upload("code,client\na,Acme 20\n", "jobs"))["unmatched"]
    assert unmatched["suggestions"] and "Acme 200" not in unmatched["suggestions"]


def test_preview_lists_its_rejected_rows_by_cause_and_its_new_rows_as_stored(admin, shop):
    shop.load("sku,title,brand\nx,Old,Acme\n")
    content = "sku,title,brand,price\na1,Kettle,ACME,$5\nb2,x,,1\nc3,y,,free\n"
    path = f"/api/imports/{admin.preview(admin.upload(content))['id']}"
    rejected, (new,) = (
        admin.get(f"{path}/rejected-rows?column=price").json(),
        admin.get(f"{path}/new-rows").json()["rows"],
    )
    assert [(each["count"], each["first"]["column"]) for each in rejected["causes"]] == [(2, "title"), (1, "price")]
    assert [(row["sheet_row"], row["cells"]["price"], len(row["errors"])) for row in rejected["rows"]] == [
        (4, "free", 2)
    ]
    assert list(filter(None, new["cells"].values())) == ["a1", "Kettle", "Acme", "5", "true"]
    assert admin.get(f"/api/imports/{admin.load(ONE_ROW)}/new-rows").status_code == 409


@pytest.mark.parametrize("remedy", Remedy)
def test_no_message_for_people_names_an_option(remedy):
    names = [name for name in ImportOptions.model_fields if "_" in name]
    shown = reword_remedy(f'"null_values" is in column_map. {remedy}')
    assert shown.startswith('"null_values" is in "Columns".')
    assert [name for name in names if name in shown[13:]] == []


def test_constant_for_the_rejected_rows_is_not_given_to_the_next_file(admin, shop):
    first = admin.through_dialog(admin.upload("sku,title,stock\na,Kettle,1\nb,Toaster,x\n"))["id"]
    mended = admin.upload(admin.get(f"/api/imports/{first}/files/rejected").content)
    choices = ("amends", first), ("column", "stock", "leave out"), ("constant", "stock", "0")
    assert admin.through_dialog(mended, *choices)["created"] == 1
    admin.through_dialog(admin.upload("sku,title,stock\na,Kettle,77\nb,Toaster,88\n"))
    assert shop.sql("select stock from products order by sku") == [(77,), (88,)]


def test_edit_does_not_follow_its_field_to_another_column(admin, shop):
    upload = admin.upload("sku,title,stock,count\na,Kettle,x,100\n")
    admin.dialog(upload, "columns", ("column", "count", "leave out"), ("cell", 2, "stock", "5"))
    admin.dialog(upload, "columns", ("column", "stock", "leave out"))
    admin.through_dialog(upload, ("column", "count", "field.stock"))
    assert shop.sql("select stock from products") == [(100,)]


def test_edits_outlast_a_corrected_scope(serve, shop):
    upload = (admin := serve(notes)).upload("code,size\na,x\n", "notes")
    admin.dialog(upload, "columns", ("scope", "tenant_id", "22"), ("cell", 2, "size", "5"))
    admin.through_dialog(upload, ("scope", "tenant_id", "2"))
    assert shop.sql("select tenant_id, size from notes") == [(2, 5)]


def test_file_with_secrets_and_unknown_headers_is_mapped_by_letter(serve, shop):
    upload = (admin := serve(accounts)).upload("User,Password\nann,xyzzy\n", "accounts")
    page = admin.dialog(upload, "columns").json()["html"]
    assert "Column B" in page and "Password" not in page
    admin.through_dialog(upload, ("column", "@A", "field.login"), ("column", "@B", "field.pin"))
    assert shop.sql("select login, pin from accounts") == [("ann", "xyzzy")]
