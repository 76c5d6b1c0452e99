"""`hery init`. tests/install runs what it writes from an installed package."""

import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from places import HERY, ROOT

from hery_pipelines.cli import main

EXAMPLE = {"resources/__init__.py", "resources/example.py", "resources/samples/contacts.csv"}
DAGSTER = {"dagster.yaml", "workspace.yaml"}


def contents():
    return {path.as_posix(): path.read_text() for path in Path().rglob("*") if path.is_file()}


def init():
    result = CliRunner().invoke(main, ["init"], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_empty_folder_becomes_a_project_whose_sample_imports():
    assert "\n  hery import contacts resources/samples/contacts.csv\n" in init()
    assert contents().keys() == EXAMPLE | DAGSTER | {".gitignore"}
    assert [name for name in DAGSTER if contents()[name] != (ROOT / name).read_text()] == []
    command = [HERY, "import", "contacts", "resources/samples/contacts.csv", "--json"]
    outcome = json.loads(subprocess.check_output(command))
    assert (outcome["created"], outcome["related_created"], outcome["warnings"]) == (3, {"group": 2}, [])


def test_second_run_keeps_every_edit():
    init()
    for name in contents():
        Path(name).write_text("edited\n")
    before = contents()
    init()
    assert contents() == before


@pytest.mark.parametrize(
    ("own", "text", "not_written"),
    [
        ("resources/orders.py", "", EXAMPLE),
        ("resources/__init__.py", "orders = 1", EXAMPLE),
        ("resources.py", "", EXAMPLE),
        ("resources/samples/contacts.csv", "mine", set()),
        ("workspace.yaml", "load_from: []", DAGSTER),
        ("pyproject.toml", '[tool.dagster]\nmodule_name = "app"', DAGSTER),
        ("pyproject.toml", "[tool.ruff]", set()),
    ],
)
def test_existing_project_gets_only_what_cannot_disturb_it(own, text, not_written):
    Path(own).parent.mkdir(parents=True, exist_ok=True)
    Path(own).write_text(text)
    init()
    assert contents()[own] == text
    assert contents().keys() == (EXAMPLE | DAGSTER | {".gitignore"}) - not_written | {own}


@pytest.mark.parametrize(("location", "written"), [("app/sheets", {"app/sheets/example.py"}), ("app.sheets", set())])
def test_example_goes_to_the_configured_folder_and_never_into_a_module(monkeypatch, location, written):
    monkeypatch.setenv("HERY_RESOURCES", location)
    init()
    assert {name for name in contents() if name.endswith("example.py")} == written


def test_own_gitignore_is_kept_and_what_it_lacks_is_named():
    Path(".gitignore").write_text(".env\nuploads\n")
    assert "add to it: .hery/ .tmp_dagster_home*/ /exports/\n" in init()
    assert contents()[".gitignore"] == ".env\nuploads\n"
