"""The deployment's Dagster instance. `dagster.yaml` names its classes, which take their settings from variables."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Self, get_args

import dagster as dg
import sqlalchemy as sa
import yaml
from filelock import FileLock

from hery_pipelines.database.connection import connect
from hery_pipelines.database.engines import make_engine
from hery_pipelines.errors import OptionsError
from hery_pipelines.ledger.slots import SlotKind, slot_kind
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.config import parse_op_config, stored_import_id
from hery_pipelines.orchestration.dagster_internals import NO_CAPTURE, ConfigurableClassData, DagsterSqliteStorage
from hery_pipelines.settings import load_settings
from hery_pipelines.storage.atomic import write_atomically

LOCATION = "hery_pipelines.orchestration.location"
HISTORY_VARIABLE = "HERY_DAGSTER_DATABASE_URL"

_REPLACED_BY = {"storage": ("run_storage", "event_log_storage", "schedule_storage"), "run_coordinator": ("run_queue",)}


class History(DagsterSqliteStorage):
    """Run history in `HERY_HOME`, or in the PostgreSQL database that `HERY_DAGSTER_DATABASE_URL` names."""

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Any) -> Any:
        if (url := _history_url()) is None:
            return DagsterSqliteStorage.from_local(str(dagster_home()), inst_data)
        from dagster_postgres import DagsterPostgresStorage

        # dagster-postgres works with psycopg2 alone.
        address = url.set(drivername="postgresql+psycopg2").render_as_string(hide_password=False)
        return DagsterPostgresStorage(address, inst_data=inst_data)


class ImportQueue(dg.QueuedRunCoordinator):
    """Dagster's run queue, which lets `IMPORT_CONCURRENCY` imports run at once, and as many dry runs."""

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Mapping[str, Any]) -> Self:
        limit = load_settings().import_concurrency
        limits = [{"key": tags.SLOT, "value": kind, "limit": limit} for kind in get_args(SlotKind)]
        limits += [each for each in config_value.get("tag_concurrency_limits") or () if each["key"] != tags.IMPORT]
        # Imports must not be able to fill the whole queue, or exports would wait behind them.
        defaults = {"max_concurrent_runs": 2 * limit + 10}
        return super().from_config_value(inst_data, {**defaults, **config_value, "tag_concurrency_limits": limits})

    def submit_run(self, context: dg.SubmitRunContext) -> dg.DagsterRun:
        """Tags an import as waiting. A run that was copied from another still has that one's result and file."""
        run = context.dagster_run
        if tags.IMPORT in run.tags and run.status == dg.DagsterRunStatus.NOT_STARTED:
            config = parse_op_config(run)
            path = Path(config.get("path", ""))
            file = {} if stored_import_id(path) else {tags.FILE: path.name}
            kind = {tags.SLOT: slot_kind(config.get("dry_run"))}
            self._instance.add_run_tags(run.run_id, tags.of_result("waiting") | kind | file)
        return super().submit_run(context)


def _history_url() -> sa.URL | None:
    secret = load_settings().dagster_database_url
    if secret is None:
        return None
    if not secret.get_secret_value().startswith("postgres"):
        raise OptionsError(f"{HISTORY_VARIABLE} must be a PostgreSQL URL, as in postgresql://user:password@host/name.")
    return make_engine(secret.get_secret_value(), HISTORY_VARIABLE).url


def dagster_home() -> Path:
    return load_settings().home / "dagster"


def prepare_home() -> Path:
    """Writes `dagster.yaml` to Dagster's home, and returns that folder. The project's file overrides the defaults."""
    config = yaml.safe_load(files(__package__).joinpath("dagster.yaml").read_text())
    if (path := Path("dagster.yaml")).exists():
        try:
            own = dict(yaml.safe_load(path.read_bytes()) or {})
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise OptionsError(f"dagster.yaml cannot be read: {error}") from None
        kept = {key: value for key, value in config.items() if own.keys().isdisjoint(_REPLACED_BY.get(key, ()))}
        config = kept | own
    if (url := _history_url()) is not None:
        engine = make_engine(url.set(drivername="postgresql").render_as_string(hide_password=False))
        connect(engine, HISTORY_VARIABLE).close()  # Dagster's own error would be late and long.
        engine.dispose()
    home = dagster_home()
    home.mkdir(parents=True, exist_ok=True)
    header = b"# Generated. Edit dagster.yaml in the project's root.\n"
    write_atomically(home / "dagster.yaml", [header, yaml.safe_dump(config).encode()])
    return home


def open_instance() -> dg.DagsterInstance:
    """Opens the instance for a run in this process. Dagster does not capture its standard output or error."""
    home = prepare_home()
    with FileLock(home / "lock"):  # Two processes that create the history at once would conflict.
        instance = dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": NO_CAPTURE})
        instance.get_runs(limit=1)
    return instance
