"""Chooses where runs get their process: on this machine, or with `HERY_BROKER_URL` on a free worker."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import dagster as dg

from hery_pipelines.errors import OptionsError
from hery_pipelines.orchestration.dagster_internals import ConfigurableClassData
from hery_pipelines.orchestration.instance import HISTORY_VARIABLE
from hery_pipelines.settings import BROKER_VARIABLE, load_settings


class Launcher(dg.DefaultRunLauncher):
    """The run launcher that `dagster.yaml` names. It takes no config, so that no config holds the broker's URL."""

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Mapping[str, Any]) -> Any:
        if (url := broker_url()) is None:
            return dg.DefaultRunLauncher(inst_data)
        from hery_pipelines.orchestration.celery_workers import WorkerLauncher

        return WorkerLauncher(url, inst_data)


def broker_url() -> str | None:
    """Returns the broker's URL, or None if it is not set. Raises if it cannot be used, without quoting it."""
    settings = load_settings()
    if settings.broker_url is None:
        return None
    if not _is_redis_url(url := settings.broker_url.get_secret_value()):
        raise OptionsError(
            f"{BROKER_VARIABLE} must be a Redis URL, as in redis://:password@host:6379/0. "
            "Percent-encode any punctuation in the password."
        )
    if not all(map(find_spec, ("dagster_celery", "redis"))):
        raise OptionsError(f"{BROKER_VARIABLE} is set, and workers need an extra. Install hery-pipelines[celery].")
    if settings.dagster_database_url is None:
        raise OptionsError(
            f"{BROKER_VARIABLE} is set, and workers need Dagster's history in PostgreSQL. Set {HISTORY_VARIABLE}."
        )
    return url


def _is_redis_url(url: str) -> bool:
    """Whether the URL is strictly a Redis URL. Celery would quote a misplaced password, or one taken for a port."""
    try:
        parts = urlsplit(url)
        addressed = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(addressed and re.fullmatch(r"/?\d*", parts.path) and not re.search("#|[?].*(@|password)", url))


def check_broker() -> None:
    """Raises if the broker is unreachable. Celery would retry silently, and Dagster would fail run after run."""
    if (url := broker_url()) is not None:
        from hery_pipelines.orchestration.celery_workers import WorkerLauncher

        WorkerLauncher(url).check_broker()


def may_await_worker(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Whether the run may still be in the broker's queue, where it has neither a process nor events."""
    if run.status != dg.DagsterRunStatus.STARTING or load_settings().broker_url is None:
        return False
    has_backlog = getattr(instance.run_launcher, "has_backlog", None)  # A project may name a launcher of its own.
    return has_backlog is not None and bool(has_backlog())
