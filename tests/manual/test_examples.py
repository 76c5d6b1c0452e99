"""The examples of the README and the reference pages, run as they are printed."""

import io
import json
import shutil
from datetime import date
from pathlib import Path

import dagster as dg
import openpyxl
import pytest
import sqlalchemy as sa
import yaml
from admin.harness import Client, note_table, notes
from firm import BOSSES, Person, PersonIn, Skill, Team, schema, table
from manual.pages import block, run_python, run_shell
from places import ROOT
from sheets import as_workbook
from shop import Shop
from starlette.applications import Starlette

import hery_pipelines
from hery_pipelines import Lookup, Resource, export_file, import_file
from hery_pipelines.admin import create_app, server
from hery_pipelines.orchestration import build_definitions
from resources.contacts import contacts
from resources.models import Base, Company, Contact, Group

PUBLIC = {name: getattr(hery_pipelines, name) for name in hery_pipelines.__all__}
ShortContactIn = schema(email=str, name=str, group=str | None, birthday=date | None)


@pytest.fixture
def clone():
    shutil.copytree(ROOT / "resources" / "samples", "resources/samples")


@pytest.fixture
def sample(sqlite, monkeypatch):
    """The sample application's names, on a database with its ten contacts."""
    monkeypatch.setenv("HERY_RESOURCES", str(ROOT / "resources"))
    monkeypatch.setenv("HERY_DATABASE_URL", str(sqlite.url))
    Base.metadata.create_all(sqlite)
    import_file(contacts, ROOT / "resources" / "samples" / "contacts.csv", sqlite)
    return {"Contact": Contact, "ContactIn": ShortContactIn, "Group": Group, "engine": sqlite}


def save_workbook(name, **sheets):
    Path(name).write_bytes(as_workbook(**sheets))


def line(page, holding):
    return next(each for each in block(page, holding).splitlines() if holding in each)


def test_readme_commands_import_and_export_the_samples():
    shutil.copytree(ROOT / "resources", "resources")
    first, messy, export = (
        run_shell(line("README.md", each))
        for each in ("contacts resources/samples/contacts.csv", "contacts-messy.csv", "hery export")
    )
    assert (first.returncode, "10 created" in first.stdout) == (0, True)
    assert (messy.returncode, "5 rejected" in messy.stdout) == (3, True)
    assert export.stdout == "Wrote 12 rows to contacts.xlsx.\n"


def test_readme_declaration_imports_and_exports(sample):
    save_workbook("contacts.xlsx", contacts=[["email", "name", "group"], ["al@example.com", "Al", "New"]])
    assert run_python("README.md", "Resource(", **sample)["outcome"].related_created == {"group": 1}
    assert Path("contacts.csv").read_text("utf-8").splitlines()[-1] == "al@example.com,Al,New,"


def test_declared_resource_reports_an_error_and_exports(sample, capsys):
    names = run_python("docs/declarations.md", "or a Table", **sample)
    save_workbook(
        "contacts.xlsx", contacts=[["email", "name", "birthday"], *[[]] * 16, ["a@b.org", "Al", "03/04/2020"]]
    )
    run_python("docs/importing.md", "print(error)", **names)
    assert f"# {capsys.readouterr().out}" in block("docs/importing.md", "print(error)")
    chunks = run_python("docs/exporting.md", "stream_export(", **names)["chunks"]
    assert (openpyxl.load_workbook("leads.xlsx").active.max_row, b"".join(chunks).count(b"@example.")) == (4, 10)


def test_scope_fills_the_tenant_of_the_row_and_its_group(sqlite):
    tenant = lambda: sa.Column("tenant_id", sa.Integer)  # noqa: E731
    groups = table(metadata := sa.MetaData(), "groups", tenant(), sa.Column("name", sa.Text))
    columns = sa.Column("email", sa.Text), sa.Column("group_id", sa.ForeignKey("groups.id"))
    people = table(metadata, "contacts", tenant(), *columns)
    metadata.create_all(sqlite)
    save_workbook("contacts.xlsx", contacts=[["email", "group"], ["al@example.com", "New"]])
    names = {"Contact": people, "ContactIn": schema(email=str, group=str), "Group": groups.c, "engine": sqlite}
    run_python("docs/declarations.md", 'scope="tenant_id"', **PUBLIC, **names)
    assert Shop(sqlite).column(people.c.tenant_id) == Shop(sqlite).column(groups.c.tenant_id) == [7]


def test_prepare_hashes_a_password(sqlite):
    user = table(sa.MetaData(), "users", sa.Column("email", sa.Text), sa.Column("password_hash", sa.Text))
    user.create(sqlite)
    indexed, names = [], {"User": user, "UserIn": schema(email=str, password=str | None), "hash_password": str.upper}
    users = run_python("docs/custom-code.md", "hash_password", **PUBLIC, **names, reindex=indexed.extend)["users"]
    (app := Shop(sqlite)).load("email,password\na,secret\nb,\n", users)
    assert (app.column(user.c.password_hash), sorted(indexed)) == (["SECRET", None], [1, 2])


def test_workbook_is_imported_and_one_sheet_is_undone(sample):
    lookups = {"company": Lookup(Company.name, create=False)}
    people = Resource(Contact, schema(email=str, name=str, company=str), key="email", lookups=lookups, name="people")
    teams = Resource(Company, schema(name=str), key="name", name="teams")
    save_workbook(
        "firm.xlsx", people=[["email", "name", "company"], ["a@b.org", "Al", "Red"]], teams=[["name"], ["Red"]]
    )
    outcomes = run_python("docs/relations.md", "import_workbook", **PUBLIC, **sample, people=people, teams=teams)[
        "outcomes"
    ]
    assert [(name, each.created) for name, each in outcomes.items()] == [("teams", 1), ("people", 1)]
    names = {"contacts": people, "outcome": outcomes["people"]}
    assert run_python("docs/corrections.md", "undo_import", **PUBLIC, **sample, **names)["result"].removed == 1


def test_preview_prints_a_change_and_writes_nothing(sample, capsys):
    save_workbook("contacts.xlsx", contacts=[["email", "name"], ["chen.wei@example.org", "Wei Chen"]])
    run_python("docs/importing.md", "dry_run=True", **PUBLIC, **sample, contacts=contacts)
    assert capsys.readouterr().out == "2 name Chen Wei Wei Chen\n"
    assert "Chen Wei" in Shop(sample["engine"]).column(Contact.name)


def test_outcome_has_the_counts_that_the_page_shows(sample, clone, capsys):
    run_python("docs/outcomes.md", "import_file(", **PUBLIC, **sample, contacts=contacts)
    assert f"# {capsys.readouterr().out}" in block("docs/outcomes.md", "import_file(")


def test_lookups_import_a_team_a_list_and_a_boss(sqlite):
    page = "docs/relations.md"
    Person.metadata.create_all(sqlite)
    names = run_python(page, "staff =", **PUBLIC, Person=Person, PersonIn=PersonIn, Team=Team, Skill=Skill)
    outcome = (app := Shop(sqlite)).load(block(page, "code,team"), names["staff"])
    assert (outcome.created, outcome.related_created) == (2, {"team": 1, "skills": 2})
    assert app.sql(BOSSES) == [("ann", None), ("bob", "ann")]


def test_missing_file_raises_the_error_that_the_page_shows(sample, capsys):
    run_python("docs/importing.md", "except HeryError", **PUBLIC, **sample, contacts=contacts)
    assert f"# {capsys.readouterr().out}" in block("docs/importing.md", "except HeryError")


def test_validator_updates_the_total_when_only_the_quantity_changes(sqlite):
    numbers = (sa.Column(name, sa.Integer) for name in ("quantity", "price", "total"))
    (stored := table(sa.MetaData(), "orders", sa.Column("number", sa.Text), *numbers)).create(sqlite)
    orders = Resource(stored, run_python("docs/custom-code.md", "class OrderIn")["OrderIn"], key="number")
    (app := Shop(sqlite)).load("number,quantity,price\nA,2,10\n", orders)
    app.load("number,quantity\nA,3\n", orders, mode="update")
    assert app.column(stored.c.total) == [30]


def test_importable_receives_every_row(sqlite):
    sent = []
    invitations = run_python("docs/custom-code.md", "class Invitations", send_invitation=sent.append)["invitations"]
    assert Shop(sqlite).load("email\na@b.org\nc@d.org\n", invitations).accepted == 2
    assert sent == ["a@b.org", "c@d.org"]


def test_admin_page_mounts_it_for_a_tenant(sqlite, monkeypatch):
    Path("declared_notes.py").write_text("from admin.harness import notes\n")
    monkeypatch.setenv("HERY_RESOURCES", "declared_notes")
    monkeypatch.setenv("HERY_DATABASE_URL", str(sqlite.url))
    monkeypatch.syspath_prepend(Path.cwd())
    note_table.create(sqlite)
    for tenant in (7, 8):
        Shop(sqlite).load(f"code\nof {tenant}\n", notes, scope={"tenant_id": tenant})
    host, session = Starlette(), {}
    run_python("docs/admin.md", "app.mount", app=host)

    async def with_session(scope, receive, send):
        await host(scope | {"session": session}, receive, send)

    with server.listen("127.0.0.1", 0, "--port") as listener, server.serving(with_session, listener):
        admin = Client(f"http://127.0.0.1:{listener.getsockname()[1]}/data")
        assert admin.get("/").status_code == 403
        session["user"] = {"name": "Ann", "may_import": True, "tenant_id": 7}
        assert admin.get("/api/resources/notes/export").content.decode("utf-8-sig") == "code,size\r\nof 7,\r\n"


def test_admin_page_queues_a_file_with_curl(sample):
    if not (shutil.which("curl") and shutil.which("jq")):
        pytest.skip("This example needs curl and jq. On Debian: apt-get install curl jq")
    Path("contacts.csv").write_text("email,name,birthday\nal@example.com,Al,03/04/2000\n")
    app = create_app([contacts], engine=sample["engine"])
    with server.listen("127.0.0.1", 0, "--port") as listener, server.serving(app, listener):
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        result = run_shell(block("docs/admin.md", "curl").replace("127.0.0.1:3001", address), no_proxy="127.0.0.1")
        confirmed, _ = json.JSONDecoder().raw_decode(result.stdout)
        (admin := Client(f"http://{address}", sample["engine"], [contacts])).work()
        assert (confirmed["status"], admin.state(confirmed["id"])["created"]) == ("queued", 1)


def test_dagster_page_launches_a_dry_run(sample, clone):
    config = yaml.safe_load(block("docs/dagster.md", "dry_run: true"))
    result = build_definitions().resolve_job_def("import_contacts").execute_in_process(config)
    assert result.success
    outcome = hery_pipelines.get_import(result.dagster_run.tags["hery/import_id"], sample["engine"])
    assert (outcome.dry_run, outcome.rejected) == (True, 5)


def test_dagster_page_queues_an_upload(sample):
    export_file(contacts, upload := io.BytesIO(), sample["engine"], hery_pipelines.ExportOptions(format="xlsx"))
    upload.seek(0)
    outcome = run_python("docs/dagster.md", "queue_import(", **sample, upload=upload)["outcome"]
    assert (outcome.status, outcome.requested_by) == ("queued", "ann")


def test_missed_period_is_exported_from_another_dagster_project(sample, monkeypatch):
    page = "docs/exporting.md"
    monkeypatch.setenv("DATABASE_URL", str(sample["engine"].url))
    Shop(sample["engine"]).sql("update contacts set created_at = '2025-03-01 10:00:00.000000' where id = 1")
    report = run_python(page, "def added_between", **sample)["new_contacts"]
    names = {"your_definitions": dg.Definitions(), "contacts": contacts, "new_contacts": report}
    definitions = run_python("docs/dagster.md", "Definitions.merge", **names)["defs"]
    asset = definitions.resolve_assets_def(["exports", "new_contacts", "xlsx"])
    assert dg.materialize([asset], run_config=yaml.safe_load(block(page, "due:"))).success
    (path,) = Path("exports/new_contacts").glob("*.xlsx")
    assert list(openpyxl.load_workbook(path).active.values) == [("email",), ("amara.okafor@example.com",)]
