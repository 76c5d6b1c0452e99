"""The manual's shell examples, run on the sample application with its ten contacts."""

import json
import shutil
from pathlib import Path

import openpyxl
import pytest
from firm import broken_off
from manual.pages import block, run_shell
from places import ROOT
from shop import Shop

from hery_pipelines import import_file
from resources.contacts import contacts
from resources.models import Base, Contact

HEADER = "email,name\n"


@pytest.fixture
def app(sqlite, monkeypatch):
    shutil.copytree(ROOT / "resources", "resources")
    monkeypatch.setenv("HERY_DATABASE_URL", str(sqlite.url))
    Base.metadata.create_all(sqlite)
    import_file(contacts, "resources/samples/contacts.csv", sqlite)
    return Shop(sqlite)


def run(page, holding, import_id="ID"):
    """Returns the output of a block that must succeed."""
    result = run_shell(block(f"docs/{page}.md", holding).replace("ID", import_id))
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_generated_declaration_passes_the_check(app):
    run("declarations", "hery make")
    assert Path("resources/groups.py").exists()
    json.loads(run("declarations", "hery check"))


def test_update_mode_changes_a_stored_row(app):
    Path("contacts.csv").write_text(f"{HEADER}chen.wei@example.org,Wei Chen\n")
    assert "1 updated" in run("importing", "--mode update")


def test_sync_deletes_the_rows_that_the_file_lacks(app):
    Path("contacts.csv").write_text(f"{HEADER}chen.wei@example.org,Chen Wei\n")
    run("importing", "--mode sync")
    assert app.column(Contact.name) == ["Chen Wei"]


def test_options_read_a_german_file(app):
    Path("kontakte.csv").write_text("email;name;Geburtstag;credit_limit\nj@b.org;Jörg;03.04.1980;1.250\n", "cp1252")
    run("files", "kontakte.csv")
    assert app.sql("select name, birthday, credit_limit from contacts where id = 11") == [("Jörg", "1980-04-03", 1250)]


def test_rejected_row_is_fixed_and_imported(app):
    outcome = app.load(f"{HEADER}al(at)example.com,Al\n", contacts)
    rejected = Path(outcome.rejected_file)
    rejected.write_bytes(rejected.read_bytes().replace(b"(at)", b"@"))
    assert outcome.id[:8] in run("corrections", "hery runs")
    assert "1 created" in run("corrections", "--amends", outcome.id)


def test_null_values_clear_a_misread_cell(app):
    app.load(content := "email,name,notes\nal@example.com,Al,#N/A\n", contacts)
    assert app.sql("select notes from contacts where id = 11") == [("#N/A",)]
    Path("contacts.csv").write_text(content)
    run("corrections", "--null-values")
    assert app.sql("select notes from contacts where id = 11") == [(None,)]


def test_failed_import_is_resumed(app):
    import_id = broken_off(app, f"{HEADER}al@example.com,Al\nbo@example.com,Bo\n", contacts, batches=1, batch_size=1)
    assert "2 created" in run("corrections", "hery resume", import_id)


def test_export_has_the_leads_and_the_template_has_only_a_header(app):
    run("exporting", "hery template")
    assert [openpyxl.load_workbook(name).active.max_row for name in ("leads.xlsx", "empty.xlsx")] == [4, 1]


def test_delivered_file_has_its_final_name():
    Path("contacts.csv").write_text(HEADER)
    (folder := Path("uploads/contacts")).mkdir(parents=True)
    run("drop-folder", "mv ")
    assert [each.name for each in folder.iterdir()] == ["march.csv"]


def test_help_lists_the_flags():
    assert "--date-order" in run("commands", "--help")


def test_prune_runs_as_printed(app):
    run("dagster", "hery prune")
