"""The tables as assets: their lineage, their checks, and who materialises them."""

import io

import dagster as dg
import pytest
import sqlalchemy as sa
from orchestration.office import steps
from orchestration.support import let_settle, write
from shop import Brand, Product, Shop, catalogue, products, schema

from hery_pipelines import Export, ImportFailedError, ImportOptions, Resource, get_import, resume_import, undo_import
from hery_pipelines.ledger.entries import get_entry
from hery_pipelines.orchestration import HeryComponent, build_definitions, queue_import
from hery_pipelines.undo.queue import queue_undo

TABLE = dg.AssetKey(["tables", "products"])
brands = Resource(Brand, schema(name=str), key="name")


def materialisations(deployment, key=TABLE):
    records = deployment.instance.fetch_materializations(key, 100, ascending=True).records
    return [{name: each.value for name, each in record.asset_materialization.metadata.items()} for record in records]


def checks(deployment, name):
    history = deployment.instance.event_log_storage.get_asset_check_execution_history(dg.AssetCheckKey(TABLE, name), 10)
    return [each.status.value for each in reversed(history)]


def needing_attention(deployment):
    return deployment.instance.get_run_ids(dg.RunsFilter(tags={"hery/attention": "yes"}))


def parents(definitions):
    specs = definitions.resolve_all_asset_specs()
    return {each.key.to_user_string(): sorted(dep.asset_key.to_user_string() for dep in each.deps) for each in specs}


def prefixed(spec):
    return spec.replace_attributes(key=spec.key.with_prefix("shop"), group_name="shop")


def test_table_depends_on_its_lookups_and_exports_on_their_tables():
    graph = parents(
        build_definitions([products, brands, Export("names", sa.select(Brand.name, Product.sku).join(Product))])
    )
    assert (graph["tables/products"], graph["tables/brands"]) == (["tables/brands"], [])
    assert graph["exports/products/csv"] == ["tables/products"]
    assert graph["exports/names/xlsx"] == ["tables/brands", "tables/products"]


def test_tables_that_refer_to_one_another_load():
    metadata = sa.MetaData()
    tables = [
        sa.Table(
            name,
            metadata,
            sa.Column("id", sa.Integer, primary_key=True),
            sa.Column("other", sa.ForeignKey(f"{other}.id")),
        )
        for name, other in ("ab", "ba")
    ]
    definitions = build_definitions(
        [Resource(each, schema(id=int, other=(int | None, None)), key="id") for each in tables]
    )
    dg.Definitions.validate_loadable(definitions)
    assert len(parents(definitions)["tables/a"] + parents(definitions)["tables/b"]) == 1


def test_translate_moves_every_asset_with_its_lineage_checks_and_events(deployment):
    nightly = Export("nightly", products, schedule="0 1 * * *")
    deployment.definitions = build_definitions([products, brands, nightly], translate=prefixed)
    dg.Definitions.validate_loadable(deployment.definitions)
    graph = parents(deployment.definitions)
    assert all(key.startswith("shop/") for key in graph)
    assert graph["shop/exports/nightly/csv"] == ["shop/tables/products"]
    deployment.load("products", catalogue(3))
    for name in ("products", "brands"):
        assert materialisations(deployment, dg.AssetKey(["shop", "tables", name]))[0]["dagster/row_count"] == 3


@pytest.mark.filterwarnings("ignore:`parse_obj_as` is deprecated")  # In Dagster's own helper.
def test_component_offers_the_same():
    component = HeryComponent.resolve_from_yaml(f"resources: shop\ntranslate: {__name__}:prefixed")
    assert "shop/tables/products" in parents(dg.build_defs_for_component(component))


def test_only_what_changed_rows_materialises_and_every_import_is_checked(deployment):
    deployment.load("products", catalogue(2), dry_run=True)
    changed = deployment.load("products", catalogue(2))
    deployment.load("products", catalogue(2) + "bad,x,\n")
    deployment.load("products", "unknown\n1\n")
    deployment.tick("hery_tables")
    assert [(each["created"], each["run"]) for each in materialisations(deployment)] == [(2, changed.run_id)]
    assert checks(deployment, "rows_accepted") == ["SUCCEEDED", "FAILED", "FAILED"]
    assert checks(deployment, "matches_declaration") == ["SUCCEEDED"] * 3


def test_direct_call_failure_and_undo_materialise_once_each(deployment):
    def fail(progress):
        if progress.stage == "write" and progress.done:
            raise RuntimeError

    with pytest.raises(ImportFailedError) as raised:
        Shop(deployment.engine).load(catalogue(3), on_progress=fail, batch_size=1)
    deployment.tick("hery_tables")
    undo_import(products, raised.value.outcome.id, deployment.engine)
    deployment.tick("hery_tables")
    deployment.tick("hery_tables")
    assert [(each["action"], each["dagster/row_count"]) for each in materialisations(deployment)] == [
        ("import", 1),
        ("undo", 0),
    ]


def test_checks_can_be_run_by_themselves(deployment):
    def results():
        result = (
            deployment.definitions.resolve_implicit_global_asset_job_def()
            .get_subset(
                asset_selection=set(),
                asset_check_selection={
                    dg.AssetCheckKey(TABLE, each) for each in ("rows_accepted", "matches_declaration")
                },
            )
            .execute_in_process()
        )
        return {each.check_name: each.passed for each in result.get_asset_check_evaluations()}

    deployment.load("products", catalogue(1))
    assert results() == {"rows_accepted": True, "matches_declaration": True}
    deployment.load("products", "sku,title\nbad,x\n")
    Shop(deployment.engine).sql("alter table products drop column blurb")
    assert results() == {"rows_accepted": False, "matches_declaration": False}


def test_queued_undo_is_a_run(deployment):
    import_id = deployment.outcome(deployment.load("products", catalogue(2))).id
    queue_undo(deployment.engine, get_entry(deployment.engine, import_id), "ann")
    (request,) = deployment.tick("hery_uploads")
    job, tags = deployment.definitions.resolve_job_def(request.job_name), {"dagster/run_key": request.run_key}
    assert job.execute_in_process(request.run_config, deployment.instance, tags=tags).success
    assert (get_import(import_id, deployment.engine).status, deployment.tick("hery_uploads")) == ("undone", [])


def test_attention_is_cleared_by_a_resume_an_amendment_or_an_undo(deployment):
    blocker = write("a.fail")
    failed = deployment.load("steps", "step\na\n")
    amended, undone = (deployment.load("products", f"sku,title\n{each},Fine\nb,x\n") for each in "yz")
    deployment.load("products", "sku,title\nb,x\n", dry_run=True)
    assert set(needing_attention(deployment)) == {failed.run_id, amended.run_id, undone.run_id}
    blocker.unlink()
    resume_import(steps, deployment.outcome(failed).id, deployment.engine)
    deployment.load("products", "sku,title\nb,Mended\n", amends=deployment.outcome(amended).id)
    undo_import(products, deployment.outcome(undone).id, deployment.engine)
    deployment.tick("hery_tables")
    deployment.tick("hery_recovery")
    assert needing_attention(deployment) == []


def test_dry_run_s_log_claims_no_writing(deployment):
    result = deployment.load("products", catalogue(2), dry_run=True)
    assert "2 to create" in (log := " ".join(deployment.log(result))) and "created" not in log


def test_dry_run_has_a_place_of_its_own_in_the_queue(deployment):
    for dry_run in (False, True):
        queue_import("products", io.BytesIO(b"sku"), ImportOptions(dry_run=dry_run))
    assert [each.tags["hery/slot"] for each in deployment.tick("hery_uploads")] == ["import", "dry_run"]


def test_dropped_file_that_becomes_no_import_is_observed(deployment):
    write("uploads/produtcs/a.csv", catalogue(1))
    let_settle(deployment)
    assert deployment.tick("hery_uploads") == []
    (record,) = deployment.instance.fetch_observations(dg.AssetKey(["uploads", "refused"]), 10).records
    seen = {name: each.value for name, each in record.asset_observation.metadata.items()}
    assert seen["file"] == "produtcs/a.csv" and 'nothing named "produtcs"' in seen["cause"]


@pytest.mark.parametrize("schedule", [None, "0 6 * * 1", "*/5 * * * *", "@monthly"])
def test_each_period_is_a_partition_that_a_scheduled_run_fills_too(deployment, schedule):
    asked = []
    report = Export(
        "report", lambda *period: asked.append(period) or products, schedule=schedule, timezone="Europe/Paris"
    )
    definitions, key = build_definitions([report]), dg.AssetKey(["exports", "report", "periods"])
    periods, job = (
        definitions.resolve_assets_def(key).partitions_def,
        definitions.resolve_implicit_global_asset_job_def(),
    )
    first, last = periods.get_first_partition_key(), periods.get_last_partition_key()
    job.execute_in_process(instance=deployment.instance, asset_selection=[key], partition_key=first)
    assert asked[-1] == tuple(periods.time_window_for_partition_key(first))
    due = {
        "ops": {
            "exports__report__csv": {"config": {"due": periods.time_window_for_partition_key(last).end.isoformat()}}
        }
    }
    job.execute_in_process(due, deployment.instance, asset_selection=[dg.AssetKey(["exports", "report", "csv"])])
    assert deployment.instance.get_materialized_partitions(key) == {first, last}
