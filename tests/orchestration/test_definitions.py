import ast
import importlib
import re

import dagster as dg
import pytest
import sqlalchemy as sa
import yaml
from dagster._core.remote_representation.external_data import RepositorySnap
from orchestration.support import config, write
from places import ROOT
from shop import Base, Product, Shop, products

from hery_pipelines import DeclarationError, Export, ImportOptions, OptionsError, UnknownFormatError
from hery_pipelines.orchestration import HeryDatabase, build_definitions, dagster_internals
from hery_pipelines.orchestration.instance import LOCATION, open_instance

PACKAGE = ROOT / "hery_pipelines"


def test_declarations_yield_jobs_assets_schedules_and_sensors_that_are_on(monkeypatch):
    monkeypatch.setenv("HERY_RESOURCES", str(ROOT / "resources"))
    definitions = build_definitions()
    dg.Definitions.validate_loadable(definitions)
    exported = ["companies", "contacts", "new_contacts", "orders", "upcoming_birthdays"]
    assert sorted(job.name for job in definitions.jobs) == [
        "hery_undo",
        "import_companies",
        "import_contacts",
        "import_orders",
        "import_unsubscribes",
    ]
    assert {asset.key.to_user_string() for asset in definitions.assets} == {
        *(f"exports/{name}/{suffix}" for name in exported for suffix in ("csv", "xlsx")),
        *(f"tables/{name}" for name in ("companies", "contacts", "orders")),
        "exports/new_contacts/periods",
        "uploads/refused",
    }
    assert {each.name: each.default_status.value for each in [*definitions.sensors, *definitions.schedules]} == {
        "hery_uploads": "RUNNING",
        "hery_tables": "RUNNING",
        "hery_recovery": "RUNNING",
        "export_new_contacts": "RUNNING",
    }


def test_job_is_five_ops_under_the_gate_and_is_never_retried():
    job = build_definitions().resolve_job_def("import_products")
    names = [node.name for node in job.nodes_in_topological_order]
    assert names == ["parse", "validate", "resolve", "write_batches", "report"]
    assert job.run_tags == {"hery/import": "products", "hery/slot": "import", "dagster/max_retries": "0"}


def test_every_option_is_described_and_only_the_path_is_required():
    fields = build_definitions().resolve_job_def("import_products").get_node_named("parse").definition.config_field
    fields = fields.config_type.fields
    assert list(fields) == ["path", *ImportOptions.model_fields]
    assert [name for name, field in fields.items() if field.is_required] == ["path"]
    assert [name for name, field in fields.items() if not field.description] == []


@pytest.mark.parametrize(
    "option", [{"mode": "merge"}, {"dry_run": "yes"}, {"batch_size": "9"}, {"null_values": "NULL"}, {"dryrun": True}]
)
def test_launchpad_refuses_an_option_of_the_wrong_type(option):
    with pytest.raises(dg.DagsterInvalidConfigError, match=next(iter(option))):
        dg.validate_run_config(build_definitions().resolve_job_def("import_products"), config("a.csv", **option))


def test_definitions_load_without_a_database_and_hold_no_url(monkeypatch):
    monkeypatch.setenv("HERY_DATABASE_URL", "nosuchdriver://ann:s3cret@nowhere/app")
    snapshot = dg.serialize_value(RepositorySnap.from_def(build_definitions().get_repository_def()))
    assert ("HERY_DATABASE_URL" in snapshot, "s3cret" in snapshot) == (True, False)


@pytest.mark.parametrize(
    "wrong", ["postgresql://ann:s3cret@host/app", dg.EnvVar("DATABASE_URL")], ids=["url", "EnvVar"]
)
def test_database_takes_only_the_name_of_a_variable(wrong):
    with pytest.raises(OptionsError, match=r"^url_variable takes the name of an environment variable"):
        HeryDatabase(url_variable=wrong)


def test_missing_default_format_fails_at_load(monkeypatch):
    monkeypatch.setenv("HERY_DEFAULT_FORMAT", "parquet")
    with pytest.raises(UnknownFormatError, match=r'HERY_DEFAULT_FORMAT cannot be used\. There is no format "parquet"'):
        build_definitions()


@pytest.mark.parametrize("line", ["weekly", "0 6 * *", "0 0 6 * * 1", "61 * * * *", "0 0 30 2 *", "0 6 LW * *"])
def test_wrong_cron_line_fails_at_load_and_names_its_export(line):
    with pytest.raises(DeclarationError, match='schedule of "digest"'):
        build_definitions([Export("digest", products, schedule=line)])


@pytest.mark.filterwarnings("ignore:Parameter `owners`")  # Dagster passes it to itself when it copies a sensor.
def test_merged_into_a_project_with_its_own_parse_and_io_manager_everything_runs(sqlite, monkeypatch):
    stored = []

    class Recorder(dg.IOManager):
        def handle_output(self, context, obj):
            stored.append(obj)

        def load_input(self, context):
            raise NotImplementedError

    @dg.op
    def parse():
        return "the host's own"

    @dg.job
    def nightly():
        parse()

    Base.metadata.create_all(sqlite)
    monkeypatch.setenv("SHOP_URL", str(sqlite.url))
    ours = build_definitions([products], database=HeryDatabase(url_variable="SHOP_URL"))
    merged = dg.Definitions.merge(dg.Definitions(jobs=[nightly], resources={"io_manager": Recorder()}), ours)
    dg.Definitions.validate_loadable(merged)

    merged.resolve_job_def("nightly").execute_in_process()
    merged.resolve_job_def("import_products").execute_in_process(config(write("p.csv", "sku,title\na,Anvil\n")))
    key = dg.AssetKey(["exports", "products", "csv"])
    exported = merged.resolve_implicit_global_asset_job_def().execute_in_process(asset_selection=[key])

    assert stored == ["the host's own"]
    assert Shop(sqlite).column(Product.sku) == ["a"]
    assert exported.get_asset_materialization_events()[0].materialization.metadata["rows"].value == 1


def test_deployment_of_exports_alone_loads():
    definitions = build_definitions([Export("one", sa.select(sa.literal(1).label("n")))])
    dg.Definitions.validate_loadable(definitions)
    assert [sensor.name for sensor in definitions.sensors] == ["hery_recovery"]


def test_one_module_holds_every_private_name_of_dagster():
    private_name = re.compile(r"\b(dagster\w*|dg)(\.\w+)*(\.| import )_")
    users = [path for path in PACKAGE.rglob("*.py") if private_name.search(path.read_text())]
    assert users == [PACKAGE / "orchestration" / "dagster_internals.py"]


def test_private_names_of_dagster_resolve():
    tree = ast.parse((PACKAGE / "orchestration" / "dagster_internals.py").read_text())
    names = [(node.module, each.name) for node in tree.body if isinstance(node, ast.ImportFrom) for each in node.names]
    names.append((dagster_internals.NO_CAPTURE["module"], dagster_internals.NO_CAPTURE["class"]))
    assert [name for module, name in names if not hasattr(importlib.import_module(module), name)] == []
    assert dagster_internals.was_launched(dg.DagsterRun("any")) is False


def test_root_files_match_what_hery_dev_uses():
    assert (ROOT / "dagster.yaml").read_text() == (PACKAGE / "orchestration" / "dagster.yaml").read_text()
    (location,) = yaml.safe_load((ROOT / "workspace.yaml").read_text())["load_from"]
    assert location == {"python_module": LOCATION}


def test_queue_limit_is_import_concurrency_and_leaves_room_for_exports(monkeypatch):
    monkeypatch.setenv("IMPORT_CONCURRENCY", "12")
    with open_instance() as instance:
        queue = instance.get_concurrency_config().run_queue_config
        assert instance.telemetry_enabled is False
    assert (queue.tag_concurrency_limits, queue.max_concurrent_runs) == (
        [{"key": "hery/slot", "value": kind, "limit": 12} for kind in ("import", "dry_run")],
        34,
    )


def test_projects_own_dagster_yaml_is_laid_over_the_default():
    write("dagster.yaml", "sensors:\n  num_workers: 3\n")
    with open_instance() as instance:
        assert (instance.get_sensor_settings()["num_workers"], instance.telemetry_enabled) == (3, False)


def test_history_url_that_is_not_postgresql_is_refused_unquoted(monkeypatch):
    monkeypatch.setenv("HERY_DAGSTER_DATABASE_URL", "mysql://ann:s3cret@host/history")
    with pytest.raises(OptionsError) as raised:
        open_instance()
    assert str(raised.value) == (
        "HERY_DAGSTER_DATABASE_URL must be a PostgreSQL URL, as in postgresql://user:password@host/name."
    )
