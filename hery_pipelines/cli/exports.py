"""The commands that write files."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from hery_pipelines.cli.flags import json_flag, option_flags, parse_flags, parse_pairs
from hery_pipelines.database.engines import open_engine
from hery_pipelines.errors import OptionsError
from hery_pipelines.exporting import api
from hery_pipelines.exporting.sources import condition_for
from hery_pipelines.formats.registry import choose_format
from hery_pipelines.messages import counted
from hery_pipelines.options import ExportOptions
from hery_pipelines.registry import load_registry
from hery_pipelines.resource import Export, Resource, source_of


@click.command()
@click.argument("resource")
@click.argument("file", default="-")
@click.option(
    "--where",
    multiple=True,
    metavar="FIELD=VALUE",
    help="Only rows with exactly this value. Give it once for each field.",
)
@json_flag
@option_flags(ExportOptions)
def export(resource: str, file: str, where: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Export RESOURCE to FILE, or to standard output."""
    options, registry = parse_flags(ExportOptions, flags), load_registry()
    source = registry.exportable(resource)
    filtered = source_of(source)
    if where and not isinstance(filtered, Resource):
        raise OptionsError(f"{resource} is not a table's resource, so it takes no --where.")
    if as_json and file == "-":
        raise OptionsError("--json needs a FILE, since the export itself would go to standard output.")
    with open_engine(registry) as engine:
        condition = None
        if isinstance(filtered, Resource):
            scope = options.scope or (source.options.scope if isinstance(source, Export) and source.options else None)
            condition = condition_for(filtered, parse_pairs("where", where), scope, engine)
        exporter = api.Exporter(source, engine, options, condition, None if file == "-" else file)
        if file == "-":
            if sys.stdout.isatty() and not exporter.format.media_type.startswith("text/"):
                raise OptionsError(f"A terminal cannot show {exporter.format.name}. Name a FILE.")
            with closing(exporter.chunks()) as chunks:
                sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
            return
        exporter.save(Path(file))
    result = {"resource": resource, "path": file, "rows": exporter.rows}
    click.echo(json.dumps(result) if as_json else f"Wrote {counted(exporter.rows, 'row')} to {file}.")


@click.command()
@click.argument("resource")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--format", "format_name", help=ExportOptions.model_fields["format"].description)
def template(resource: str, file: Path, format_name: str | None) -> None:
    """Write an empty FILE for someone to fill in with rows of RESOURCE."""
    declaration, file_format = load_registry().importable(resource), choose_format(format_name, file.name)
    if file.exists():  # It may be one that has been filled in.
        raise OptionsError(f'"{file}" is already there. Give another name, or delete it first.')
    api.save(file, api.template(declaration, file_format))
    click.echo(f"Wrote {file}.")


COMMANDS = [export, template]
