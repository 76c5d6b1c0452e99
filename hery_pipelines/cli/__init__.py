"""The `hery` command. Dagster is imported only by the commands that run it."""

import logging
from pathlib import Path
from typing import Any

import click
import sqlalchemy as sa
from dotenv import load_dotenv

from hery_pipelines.cli import exports, history, imports, init, project
from hery_pipelines.cli.exit_codes import ExitCode
from hery_pipelines.database.errors import describe_database_error
from hery_pipelines.errors import HeryError, OptionsError, UnknownFormatError, UnknownImportError, UnknownResourceError

_USAGE_ERRORS = (OptionsError, UnknownFormatError, UnknownResourceError, UnknownImportError)


class _ErrorReportingGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (HeryError, sa.exc.DBAPIError, OSError) as error:
            message = describe_database_error(error) if isinstance(error, sa.exc.DBAPIError) else str(error)
            click.echo(f"Error: {message}", err=True)
            ctx.exit(ExitCode.WRONG_USAGE if isinstance(error, _USAGE_ERRORS) else ExitCode.FAILED)


@click.group(
    cls=_ErrorReportingGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="hery-pipelines")
def main() -> None:
    """Spreadsheets in and out of your application's database.

    Exit status: 0 all accepted, 1 failed, 2 wrong usage, 3 finished with rejected rows, 4 refused.
    """
    load_dotenv(Path(".env"))  # Dagster reads it, and both must mean the same database.
    logger = logging.getLogger("hery_pipelines")
    logger.handlers = [logging.StreamHandler()]


for _module in (imports, exports, history, init, project):
    for _command in _module.COMMANDS:
        main.add_command(_command)
