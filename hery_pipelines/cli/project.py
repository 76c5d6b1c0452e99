"""The commands that set a deployment up and run it."""

import json
import os
import sys
from pathlib import Path

import click
from dotenv import dotenv_values

from hery_pipelines.cli import display
from hery_pipelines.cli.exit_codes import ExitCode
from hery_pipelines.cli.flags import json_flag
from hery_pipelines.database.check import check_resource
from hery_pipelines.database.connection import redacted_url, transaction
from hery_pipelines.database.engines import open_engine
from hery_pipelines.database.preflight import create_tables
from hery_pipelines.errors import DeclarationError, OptionsError
from hery_pipelines.exporting.period import period_of
from hery_pipelines.formats.registry import check_formats
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.messages import counted, listed
from hery_pipelines.registry import load_registry
from hery_pipelines.resource import Export, mapping_of
from hery_pipelines.scaffold.generate import generate_declaration
from hery_pipelines.settings import BROKER_VARIABLE, load_settings

LOOPBACK = "127.0.0.1"
_PORT = click.IntRange(1, 65535)


@click.command()
@click.option("--create-tables", "create", is_flag=True, help="First create the tables that the database lacks.")
@json_flag
def check(create: bool, as_json: bool) -> None:
    """Check the declarations against the database."""
    registry = load_registry()
    check_formats(registry.stated_formats)
    for export in registry.exports.values():
        if isinstance(export, Export):
            period_of(export)
    with open_engine(registry) as engine:
        ensure_ledger(engine)
        if create:
            create_tables(engine, map(mapping_of, registry.resources))
        with transaction(engine) as connection:
            findings = [finding for resource in registry.resources for finding in check_resource(connection, resource)]
    names = registry.names
    errors = sum(finding.level == "error" for finding in findings)
    if as_json:
        click.echo(json.dumps({"declarations": names, "findings": [each._asdict() for each in findings]}, indent=2))
    else:
        for finding in findings:
            display.echo(f"{finding.level.title()}, {finding.resource}: {finding.message}")
        summary = f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}"
        display.echo(f"Database: {redacted_url(engine)}")
        display.echo(f"Checked {listed(names, most=50) or 'no declarations'}: {summary}.", "red" if errors else "green")
    sys.exit(ExitCode.FAILED if errors else ExitCode.ACCEPTED)


@click.command()
@click.argument("table")
@click.argument("file", required=False)
@click.option("--schema", help="The database schema that holds the table.")
def make(table: str, file: str | None, schema: str | None) -> None:
    """Write a declaration for a TABLE that is in the database.

    It goes to FILE; by default to TABLE.py in the folder of declarations. A FILE of - is standard output.
    """
    with open_engine() as engine, transaction(engine) as connection:
        name, source = generate_declaration(connection, table, schema)
    if file == "-":
        click.echo(source, nl=False)
        return
    folder = Path(load_settings().resources)
    if file is None and not folder.is_dir() and "." in folder.name:
        raise OptionsError("HERY_RESOURCES is not a folder. Name the FILE to write.")
    if file is None and name in _declared_names():
        raise OptionsError(f'"{name}" is already declared. To see a draft, give - as the FILE.')
    path = Path(file) if file else folder / f"{name}.py"
    if path.exists():
        raise OptionsError(f'"{path}" is already there. Name another FILE, or delete it first.')
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source, encoding="utf-8")
    click.echo(f"Wrote {path}. Try it: hery export {name}")


@click.command()
@click.option("--port", type=_PORT, default=3000, show_default=True, help="Of Dagster's UI.")
@click.option("--admin-port", type=_PORT, default=3001, show_default=True, help="Of the admin.")
def dev(port: int, admin_port: int) -> None:
    """Run the admin, and Dagster's UI and daemon, until Ctrl-C."""
    differing = [
        name
        for name, value in dotenv_values(".env").items()
        if name.startswith(("HERY_", "IMPORT_", "DAGSTER_HOME")) and value not in (None, os.environ.get(name))
    ]
    if differing:
        names = listed(differing)
        raise OptionsError(f".env and the shell disagree on {names}, and Dagster would follow .env. Unset one.")
    if port == admin_port:
        raise OptionsError(f"Dagster and the admin cannot share port {port}. Give another with --admin-port.")
    from hery_pipelines.admin import create_app, server

    server.listen(LOOPBACK, port, "--port").close()
    server.listen(LOOPBACK, admin_port, "--admin-port").close()
    from hery_pipelines.orchestration import build_definitions
    from hery_pipelines.orchestration.dev import serve

    build_definitions()  # A wrong declaration is reported here, in a line, and not in the UI, in a traceback.
    with open_engine(load_registry()) as engine:
        ensure_ledger(engine)
    os.environ["HERY_DAGSTER_URL"] = load_settings().dagster_url or f"http://{LOOPBACK}:{port}"
    with server.serving(create_app(), server.listen(LOOPBACK, admin_port, "--admin-port")):
        click.echo(f"Admin:       http://{LOOPBACK}:{admin_port}\nDagster:     http://{LOOPBACK}:{port}")
        click.echo(f"Drop folder: {load_settings().upload_dir}\nCtrl-C stops it.")
        status = serve(port)
    sys.exit(status)


@click.command()
@click.option("--host", default=LOOPBACK, show_default=True, help="Any other address needs HERY_ADMIN_TOKEN.")
@click.option("--port", type=_PORT, default=3001, show_default=True)
def admin(host: str, port: int) -> None:
    """Run the admin alone, until Ctrl-C.

    Its imports wait until a Dagster daemon with the same settings launches them.
    """
    from hery_pipelines.admin import create_app, server

    with server.listen(host, port, "--port") as listener:
        app = create_app()
        click.echo(f"Admin: http://{f'[{host}]' if ':' in host else host}:{port}\nCtrl-C stops it.")
        server.serve(app, listener)


def _declared_names() -> list[str]:
    try:
        return load_registry().names
    except DeclarationError:  # There may be no declarations yet.
        return []


@click.command()
@click.option("--runs", type=click.IntRange(min=1), default=2, show_default=True, help="How many to run at once.")
@click.option("--name", help="Shown in each run's tag hery/worker. By default the host's name and the process id.")
def worker(runs: int, name: str | None) -> None:
    """Run the imports and exports that Dagster sends to HERY_BROKER_URL.

    SIGTERM lets the running ones finish. Ctrl-C cancels them.
    """
    from hery_pipelines.orchestration.launcher import broker_url

    if (url := broker_url()) is None:
        raise OptionsError(f"A worker needs {BROKER_VARIABLE}, as in redis://:password@host:6379/0.")
    from hery_pipelines.orchestration.celery_workers import work

    sys.exit(work(url, runs, name))


COMMANDS = [check, make, dev, admin, worker]
