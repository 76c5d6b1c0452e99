"""The installed command, on the sample deployment."""

import json
import os
import re
import subprocess
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from places import HERY, ROOT

from benchmarks.server import free_port
from hery_pipelines.cli import main
from hery_pipelines.settings import VARIABLES

SAMPLES = ROOT / "resources" / "samples"


@pytest.fixture(autouse=True)
def sample_deployment(monkeypatch):
    monkeypatch.setenv("HERY_RESOURCES", str(ROOT / "resources"))


def hery(*words, stdin=None):
    """In a process of its own."""
    command = [HERY, *words]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")


def quick(*words):
    """In this process, for the commands that do not start Dagster."""
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_samples_import_with_no_set_up_and_the_exit_status_says_how():
    clean = hery("import", "contacts", SAMPLES / "contacts.csv")
    assert (clean.returncode, clean.stderr) == (0, "")
    assert clean.stdout.startswith("The import of contacts completed.\n10 rows: 10 created, 0 rejected.\n")
    messy = hery("import", "contacts", SAMPLES / "contacts-messy.csv")
    assert (messy.returncode, "8 rows: 2 created, 1 updated, 5 rejected." in messy.stdout) == (3, True)
    assert '9     birthday       "31/02/1989" is not a day of the calendar.' in messy.stdout
    refused = hery("import", "contacts", "-", "--json", stdin="e-mail adress,name\n\x1b[2J,x\n")
    assert (refused.returncode, json.loads(refused.stdout)["errors"][0]["code"]) == (4, "unknown_column")
    custom = json.loads(hery("import", "unsubscribes", SAMPLES / "unsubscribes.csv", "--json").stdout)
    assert (custom["accepted"], custom["rejected"]) == (2, 1)

    listed = json.loads(quick("runs", "--json", "--resource", "contacts").stdout)
    assert [each["status"] for each in listed] == ["refused", "completed", "completed"]
    assert quick("runs", listed[1]["id"]).stdout == messy.stdout
    assert "contacts-messy.csv" in quick("runs").stdout
    exported = quick(
        "export", "contacts", "--where", "group=Leads", "--where", "subscribed=no", "--columns", "name", "--no-bom"
    )
    assert exported.stdout == "name\nJune O'Connor\nLucia Romano\n"
    for name in ("contacts", "new_contacts", "upcoming_birthdays"):
        assert quick("export", name, f"{name}.xlsx").exit_code == 0
    assert json.loads(hery("import", "contacts", "contacts.xlsx", "--json").stdout)["unchanged"] == 12


def test_other_database_gets_its_tables_only_when_asked(postgres, monkeypatch):
    Path(".env").write_text(f"HERY_DATABASE_URL={postgres.url.set(drivername='postgresql')}\n")
    early = hery("import", "contacts", SAMPLES / "contacts.csv")
    assert (early.returncode, "hery check --create-tables" in early.stderr) == (1, True)
    assert (hery("check").returncode, hery("check", "--create-tables").returncode) == (1, 0)
    flags = ["--column-map", "a=b=email", "--ignore-columns", "*", "--null-values", "-", "--delimiter", "tab", "--json"]
    result = hery("import", "contacts", "-", *flags, stdin="a=b\tname\tphone\tother\nal@example.com\tAl\t-\tx\n")
    assert (result.returncode, json.loads(result.stdout)["created"]) == (0, 1)
    with postgres.connect() as connection:
        assert connection.exec_driver_sql("select email, phone from contacts").all() == [("al@example.com", None)]


def test_terminal_gets_a_progress_bar():
    terminal, other_end = os.openpty()
    command = [HERY, "import", "contacts", SAMPLES / "contacts.csv", "--json"]
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=other_end, env=environment) as process:
        os.close(other_end)
        shown = b""
        while b"10 of 10 rows" not in shown:
            shown += os.read(terminal, 4096)
        assert json.load(process.stdout)["created"] == 10
    os.close(terminal)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["import", "contacts", "absent.csv"], 2, 'There is no file "absent.csv".'),
        (["import", "contact", SAMPLES / "contacts.csv"], 2, 'Did you mean "contacts"?'),
        (["import", "contacts", ROOT / "pyproject.toml"], 2, "The formats are csv, tsv, xlsx, xls, ods."),
        (["import", "contacts", SAMPLES / "contacts.csv", "--encoding", "nope"], 2, "not a text encoding"),
        (["import", "contacts", SAMPLES / "contacts.csv", "--scope", "7"], 2, "--scope takes NAME=VALUE."),
        (["export", "contacts", "out.pdf"], 2, 'no format "pdf"'),
        (["export", "contacts", "--where", "birthday=soon"], 2, '"soon" is not a date.'),
        (["export", "contacts", "--where", "credit_limit=1,5"], 2, "decimal mark. Write it as an export does."),
        (["export", "contacts", "--where", "stage=lead", "--where", "stage=former"], 2, 'one value for "stage"'),
        (["export", "contacts", "absent/out.csv"], 1, "could not be written"),
        (["runs", "abc"], 2, 'There is no import "abc"'),
    ],
)
def test_bad_input_gets_one_line_and_stores_nothing(words, status, message):
    result = quick(*words)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert message in result.stderr
    assert not Path(".hery/imports").exists()


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("postgresql://app:hunter2@127.0.0.1:{port}/app", 1, "cannot be reached"),
        ("postgresql+asyncpg://app:hunter2@127.0.0.1:{port}/app", 2, "async driver, and imports need a plain one"),
        ("app:hunter2@somewhere", 2, "not a database URL"),
    ],
)
def test_database_that_cannot_be_used_is_named_without_its_password(monkeypatch, url, status, message):
    monkeypatch.setenv("HERY_DATABASE_URL", url.format(port=free_port()))
    result = quick("import", "contacts", SAMPLES / "contacts.csv")
    assert (result.exit_code, message in result.stderr, "hunter2" in result.output) == (status, True, False)


def test_template_never_replaces_a_file():
    assert quick("template", "companies", "companies.csv").exit_code == 0
    assert Path("companies.csv").read_text("utf-8-sig") == "name,city,postal_code\n"
    assert quick("template", "contacts", "companies.csv").exit_code == 2


def test_every_command_flag_and_setting_is_in_the_docs():
    docs = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    flags = [
        each.opts[0] for command in main.commands.values() for each in command.params if isinstance(each, click.Option)
    ]
    named = {*re.findall(r"[\w-]+", docs), *re.findall(r"hery [\w-]+", docs)}
    missing = [f"hery {name}" for name in main.commands if f"hery {name}" not in named]
    missing += [flag for flag in flags if flag not in named and f"`{flag[2:].replace('-', '_')}`" not in docs]
    assert missing + [name for name in VARIABLES if name not in named] == []
