"""Who is let in, and what they reach."""

import io
import time

import pytest
import sqlalchemy as sa
from admin.harness import accounts, note_table, notes
from click.testing import CliRunner
from shop import products
from starlette.exceptions import HTTPException

from hery_pipelines import Export, ExportOptions, ImportOptions, OptionsError, import_file
from hery_pipelines.admin import create_app, token_auth
from hery_pipelines.cli import main

TOKEN = "a-token-of-enough-length"
PAGE = {"Accept": "text/html"}
SCOPES = {
    "ada": {"tenant_id": 1},
    "ann": {"tenant_id": "1"},
    "bob": {"tenant_id": 2},
    "blank": {},
    "unset": {"tenant_id": None},
    "root": None,
    "other root": None,
}


def identify(request):
    name = request.headers.get("X-User")
    return (name, SCOPES[name]) if name in SCOPES else None


@pytest.fixture
def site(serve):
    everyones = Export("every_note", sa.select(note_table))
    first = Export("first_tenant", notes, options=ExportOptions(scope={"tenant_id": 1}))
    return serve(notes, products, accounts, everyones, first, identify=identify)


def test_whom_the_application_refuses_gets_nothing(site):
    asked = [site.get("/"), site.get("/api/resources"), site.post("/api/resources/products/uploads", data="sku")]

    assert [each.status_code for each in asked] == [403] * 3


def test_async_identify_can_send_to_the_applications_sign_in(serve):
    async def to_sign_in(request):
        raise HTTPException(303, headers={"Location": "/login"})

    response = serve(products, identify=to_sign_in).get("/", headers=PAGE)

    assert (response.status_code, response.headers["Location"]) == (303, "/login")


@pytest.mark.parametrize("answer", ["ab", True, ("ada",), ("ada", 7), ("ada", None, "export"), ("ada", None, {"all"})])
def test_identify_that_answers_in_another_shape_lets_nobody_in(serve, answer):
    assert serve(products, identify=lambda _: answer).get("/api/resources").status_code == 500


@pytest.mark.parametrize("engine", ["sqlite", "postgres"], indirect=True)
def test_each_scope_counts_lists_and_exports_only_its_own(site, shop):
    ada, ann, bob, root = map(site.as_user, ("ada", "ann", "bob", "root"))
    adas, bobs = ada.load("code\na\nb\n", "notes"), bob.load("code\nc\n", "notes")
    direct = import_file(notes, io.BytesIO(b"code\nd\n"), shop.engine, ImportOptions(scope={"tenant_id": "02"})).id

    def view(user):
        rows = {each["name"]: each["rows"] for each in user.get("/api/resources").json()["resources"]}
        return rows, [each["id"] for each in user.get("/api/resources/notes/imports").json()["imports"]]

    assert view(ada) == view(ann) == ({"first_tenant": 2, "notes": 2}, [adas])
    assert view(bob) == ({"notes": 2}, [direct, bobs])
    assert (view(root)[0]["notes"], view(root)[1]) == (4, [direct, bobs, adas])
    assert bob.get("/api/resources/notes/export").content == b"\xef\xbb\xbfcode,size\r\nc,\r\nd,\r\n"
    assert ada.state(adas)["requested_by"] == "ada"
    assert [adas in bob.get(path).text for path in ("/", "/resources/notes")] == [False, False]


def test_another_scopes_import_answers_as_if_it_did_not_exist(site, shop):
    ada, bob = site.as_user("ada"), site.as_user("bob")
    import_id, upload = ada.load("code,size\na,1\nb,x\n", "notes"), bob.upload("code\nb\n", "notes")
    reads = [
        f"/api/imports/{import_id}{end}" for end in ("", "/errors", "/changes", "/files/rejected", "/files/errors")
    ]
    reads += [f"/imports/{import_id}", f"/imports/{import_id}/progress"]
    reads += [f"/dialog/resources/notes?amends={import_id}"]

    answers = [bob.get(path) for path in reads]
    answers += [
        bob.post(f"{root}/imports/{import_id}/{act}") for root in ("", "/api") for act in ("cancel", "resume", "undo")
    ]
    answers += [
        bob.post(f"/api/uploads/{upload}/{step}", json={"amends": import_id}) for step in ("inspect", "confirm")
    ]
    answers += [bob.dialog(upload, "check", ("amends", import_id)), bob.post(f"/dialog/imports/{import_id}")]
    answers += [bob.post(f"/api/uploads/{import_id}/confirm")]

    assert {(each.status_code, each.text) for each in answers} == {(404, bob.get("/api/imports/none").text)}
    assert all(ada.get(path).ok for path in reads)
    assert shop.sql("select tenant_id, code from notes") == [(1, "a")]


def test_upload_and_its_preview_are_their_owners_alone(site):
    ada = site.as_user("ada")
    upload = ada.upload("code\na\n", "notes")
    preview = ada.preview(upload)["id"]

    for user in map(site.as_user, ("ann", "bob", "root")):
        answers = [user.post(f"/api/uploads/{upload}/{step}") for step in ("inspect", "preview", "confirm")]
        answers += [user.call("DELETE", f"/api/uploads/{upload}"), user.get(f"/api/imports/{preview}")]
        assert [each.status_code for each in answers] == [404] * 5


def test_no_parameter_chooses_the_scope_that_the_application_gives(site):
    bob = site.as_user("bob")
    upload = bob.upload("code\na\n", "notes")

    answers = [
        bob.get("/api/resources/notes/export?scope.tenant_id=1"),
        bob.post(f"/api/uploads/{upload}/confirm", json={"scope": {"tenant_id": 1}}),
        bob.dialog(upload, "confirm", ("scope", "tenant_id", "1")),
        bob.get("/api/resources/notes/remembered?scope.tenant_id=1"),
    ]

    assert [each.status_code for each in answers] == [403] * 4


@pytest.mark.parametrize("name", ["products", "every_note", "first_tenant"])
def test_what_a_scope_does_not_confine_is_out_of_its_reach(site, name):
    assert site.as_user("bob").get(f"/api/resources/{name}/export").status_code == 404
    assert site.as_user("root").get(f"/api/resources/{name}/export").status_code == 200


@pytest.mark.parametrize("user", ["blank", "unset"])
def test_scope_without_a_value_sees_nothing(site, user):
    assert site.as_user(user).get("/api/resources").json() == {"resources": []}


def test_user_without_a_scope_must_choose_one(site):
    root = site.as_user("root")
    root.load("code\na\n", "notes", scope={"tenant_id": 2})

    assert root.get("/api/resources/notes/export").status_code == 400
    assert root.get("/api/resources/notes/export?scope.tenant_id=2").content.endswith(b"\r\na,\r\n")
    assert root.get("/api/resources/first_tenant/export?scope.tenant_id=2").status_code == 400


def test_rejected_rows_with_secrets_go_back_only_to_their_sender(site):
    import_id = site.as_user("root").load("login,age,pin\nbob,x,s3cret\n", "accounts")
    path = f"/api/imports/{import_id}/files/rejected"

    assert "s3cret" in site.as_user("root").get(path).text
    assert site.as_user("other root").get(path).status_code == 404
    assert site.as_user("other root").post(f"/dialog/imports/{import_id}").status_code == 409


@pytest.mark.parametrize("path", ["column=pin", "where.pin=s3cret"])
def test_secret_is_neither_exported_nor_filtered_by(site, path):
    assert site.as_user("root").get(f"/api/resources/accounts/export/count?{path}").status_code == 400


@pytest.mark.parametrize(
    ("right", "statuses"), [("export", [200, 200, 404, 404, 404]), ("import", [404, 404, 201, 200, 200])]
)
def test_identify_may_allow_only_imports_or_only_exports(serve, right, statuses):
    admin = serve(products, identify=lambda _: ("ada", None, {right}))
    answers = [admin.get("/api/resources/products/export"), admin.get("/resources/products/export")]
    answers += [
        admin.post("/api/resources/products/uploads"),
        admin.get("/resources/products"),
        admin.get("/api/resources/products/imports"),
    ]
    home = admin.get("/").text
    assert [each.status_code for each in answers] == statuses
    assert (">Import<" in home, ">Export<" in home) == (right == "import", right == "export")


def test_dagster_is_linked_only_for_a_user_without_a_scope(site, monkeypatch):
    monkeypatch.setenv("HERY_DAGSTER_URL", "http://127.0.0.1:3000/")
    import_id = site.as_user("ada").load("code\na\n", "notes")
    link = f'href="http://127.0.0.1:3000/runs/run-{import_id}"'

    assert [link in site.as_user(name).get(f"/imports/{import_id}").text for name in ("ada", "root")] == [False, True]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:3001"}, 200),
        ({"Host": "[::1]:3001"}, 200),
        ({"Host": "example.com"}, 403),
        ({"Host": "127.0.0.1.example.com:3001"}, 403),
        ({"X-Forwarded-Host": "example.com"}, 403),
        ({"Origin": "http://example.com", "X-Hery-Admin": "1"}, 403),
    ],
)
def test_alone_it_answers_only_under_a_loopback_name(serve, headers, status):
    assert serve(products, prefix="").get("/api/resources", headers=headers).status_code == status


@pytest.mark.parametrize("identify", [None, lambda _: ("ada", None)], ids=["alone", "mounted"])
def test_another_site_may_link_to_a_page_and_do_nothing_else(serve, identify):
    admin = serve(products, identify=identify)
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    foreign = [link, {"Sec-Fetch-Site": "same-site"}, {"Origin": "http://example.com"}, {"Origin": "null"}]

    assert [admin.post("/api/resources/products/uploads", headers=each).status_code for each in foreign] == [403] * 4
    assert admin.get("/api/resources/products/export", headers=link).status_code == 403
    assert admin.get("/", headers=link | {"Sec-Fetch-Dest": "iframe"}).status_code == 403
    assert admin.get("/", headers=link).status_code == 200
    own = {"Origin": admin.url.removesuffix("/tools/data")}
    assert admin.post("/api/resources/products/uploads", headers=own).status_code == 201


@pytest.mark.parametrize(("given", "status"), [("", 401), ("Bearer wröng", 401), (f"Bearer {TOKEN}", 200)])
def test_with_a_token_set_any_host_needs_it(serve, monkeypatch, given, status):
    monkeypatch.setenv("HERY_ADMIN_TOKEN", TOKEN)
    admin = serve(products)

    for host in ("localhost", "data.example.com"):
        assert admin.get("/api/resources", headers={"Authorization": given, "Host": host}).status_code == status


def test_sign_in_gives_a_cookie_that_lacks_the_token_and_cannot_be_prolonged(serve, monkeypatch, caplog):
    monkeypatch.setenv("HERY_ADMIN_TOKEN", TOKEN)
    monkeypatch.setattr(token_auth, "SESSION_SECONDS", 3600)
    caplog.set_level("DEBUG")
    admin = serve(products)

    def opens(cookie):
        return admin.get("/api/resources", headers={"Cookie": f"hery_admin={cookie}"}).ok

    response = admin.post("/sign-in", data={"token": TOKEN, "back": "//example.com"})
    cookie = response.cookies["hery_admin"]
    assert (response.headers["Location"], opens(cookie)) == ("/tools/data/", True)
    assert not opens(f"{int(time.time()) + 9999}.{cookie.partition('.')[2]}")
    assert TOKEN not in cookie + caplog.text

    monkeypatch.setattr(token_auth, "SESSION_SECONDS", -5)
    expired = admin.post("/sign-in", data={"token": TOKEN}).headers["Set-Cookie"].split(";")[0].split("=")[1]
    assert not opens(expired)


def test_short_token_is_refused_at_the_start(monkeypatch, shop):
    monkeypatch.setenv("HERY_ADMIN_TOKEN", "secret")

    with pytest.raises(OptionsError, match="HERY_ADMIN_TOKEN is short enough to guess"):
        create_app([products], engine=shop.engine)


def test_command_will_not_listen_beyond_loopback_without_a_token():
    result = CliRunner().invoke(main, ["admin", "--host", "0.0.0.0"])

    assert (result.exit_code, result.output.rstrip().endswith("Set HERY_ADMIN_TOKEN first.")) == (2, True)
