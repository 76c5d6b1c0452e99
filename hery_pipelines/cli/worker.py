"""The command that makes this machine a worker."""

import sys

import click

from hery_pipelines.errors import OptionsError


@click.command()
@click.option("--runs", type=click.IntRange(min=1), default=2, show_default=True, help="How many to run at once.")
@click.option("--name", help="Shown in each run's tag hery/worker. By default the host's name and the process id.")
def worker(runs: int, name: str | None) -> None:
    """Run the imports and exports that Dagster sends to HERY_BROKER_URL.

    SIGTERM lets the running ones finish. Ctrl-C cancels them.
    """
    from hery_pipelines.orchestration.launcher import broker_url
    from hery_pipelines.settings import BROKER_VARIABLE

    if (url := broker_url()) is None:
        raise OptionsError(f"A worker needs {BROKER_VARIABLE}, as in redis://:password@host:6379/0.")
    from hery_pipelines.orchestration.celery_workers import work

    sys.exit(work(url, runs, name))


COMMANDS = [worker]
