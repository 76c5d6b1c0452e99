from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import dagster as dg
import openpyxl
import pytest
import sqlalchemy as sa
from dagster._utils.schedules import schedule_execution_time_iterator
from held_slot import HeldSlot
from orchestration import office
from orchestration.support import Rows, facts, failure, materialise
from shop import Shop, products

from hery_pipelines import Export, ExportOptions
from hery_pipelines.exporting.period import period_of
from hery_pipelines.orchestration import build_definitions

PARIS = ZoneInfo("Europe/Paris")


def lines(result):
    return Path(facts(result)["path"]).read_text("utf-8-sig").splitlines()


def bounds(start, end):
    return sa.select(sa.literal(start.isoformat()).label("start"), sa.literal(end.isoformat()).label("end"))


def test_csv_export_is_a_dated_file_with_metadata_and_an_event(embedded, listener):
    Shop(embedded).load("sku,title,brand\na,Anvil,Acme\n")
    result = materialise(products, columns=["sku", "brand"])
    (path,) = Path("exports/products").resolve().glob("products_????-??-??_??????_*.csv")
    assert lines(result) == ["sku,brand", "a,Acme"]
    details = {"path": str(path), "rows": 1, "bytes": path.stat().st_size}
    assert facts(result) == details | {"dagster/row_count": 1, "dagster/uri": str(path)}
    about = {"event": "export.done", "resource": "products", "format": "csv", "run_id": result.run_id}
    assert listener.events[1:] == [{**about, "status": "completed", **details}]


def test_xlsx_export_opens_as_a_workbook(embedded):
    Shop(embedded).load("sku,title\n007,Anvil\n")
    sheet = openpyxl.load_workbook(facts(materialise(products, "xlsx", columns=["sku", "title"]))["path"]).active
    assert list(sheet.values) == [("sku", "title"), ("007", "Anvil")]


def test_exportable_is_an_asset_that_does_not_wait_for_the_slot(embedded):
    slot = HeldSlot(embedded)
    result = materialise(Rows())
    slot.release()
    assert lines(result) == ["n", "1"]


def test_scoped_export_holds_one_scope_in_its_own_folder(embedded):
    for tenant in (7, 8):
        Shop(embedded).load(f"code\nfor {tenant}\n", office.notes, scope={"tenant": tenant})
    result = materialise(office.notes, scope={"tenant": 7})
    assert (lines(result), Path(facts(result)["path"]).parent) == (["code", "for 7"], Path("exports/notes/7").resolve())


def test_scoped_export_without_a_scope_fails_and_says_so(listener):
    message = failure(materialise(office.notes)).description
    assert "tenant" in message
    assert [(event["status"], event["error"]) for event in listener.events] == [("failed", message)]


@pytest.mark.parametrize(
    ("ending", "told"),
    [(RuntimeError("s3cret"), ("failed", "RuntimeError")), (KeyboardInterrupt(), ("cancelled", None))],
)
def test_export_that_breaks_off_leaves_no_file_and_is_announced(listener, ending, told):
    assert not materialise(Rows(ending)).success
    assert list(Path("exports/rows").iterdir()) == []
    assert [(event["status"], event.get("error")) for event in listener.events] == [told]


def test_due_that_is_no_time_is_refused():
    result = materialise(Export("digest", bounds), due="Monday")
    assert failure(result).description == "due is not a time. Write it as 2025-03-01T06:00."


def test_past_period_is_exported_by_giving_its_time_in_the_exports_zone():
    result = materialise(Export("digest", bounds, schedule="@monthly", timezone="Asia/Tokyo"), due="2025-03-01")
    assert lines(result)[1] == "2025-02-01T00:00:00+09:00,2025-03-01T00:00:00+09:00"
    assert Path(facts(result)["path"]).name.startswith("digest_2025-03-01_000000_")


@pytest.fixture
def history(deployment, monkeypatch):
    """A schedule opens its own instance, and cannot open one that is in memory."""
    monkeypatch.setattr(dg.ScheduleEvaluationContext, "instance", deployment.instance)
    return deployment.instance


def requests_at(definitions, moment):
    repository = definitions.get_repository_def()
    with dg.build_schedule_context(None, moment, repository_def=repository) as context:
        return repository.get_schedule_def("export_digest").evaluate_tick(context).run_requests


def test_schedule_exports_the_period_that_its_tick_ends(history, listener):
    digest = Export(
        "digest", bounds, schedule="0 6 * * 1", timezone="Europe/Paris", options=ExportOptions(format="tsv")
    )
    definitions = build_definitions([digest])
    (schedule,) = definitions.schedules
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 6 * * 1", "Europe/Paris")
    (request,) = requests_at(definitions, datetime(2025, 3, 31, 6, tzinfo=PARIS))
    result = definitions.resolve_job_def("export_digest").execute_in_process(request.run_config)
    period = ["2025-03-24T06:00:00+01:00", "2025-03-31T06:00:00+02:00"]
    assert lines(result)[1].split("\t") == period
    assert [[event["period_start"], event["period_end"]] for event in listener.events] == [period]


def test_coming_tick_that_is_launched_early_exports_nothing_and_leaves_the_real_tick_its_run(history):
    definitions = build_definitions([Export("digest", bounds, schedule="@yearly")])
    tick = datetime(datetime.now(UTC).year + 2, 1, 1, tzinfo=UTC)
    (request,) = requests_at(definitions, tick)
    job = definitions.resolve_job_def("export_digest")
    result = job.execute_in_process(request.run_config, history, tags=request.tags, raise_on_error=False)
    assert f"ends at {tick.year}-01-01 00:00 UTC, so it cannot be exported yet" in failure(result).description
    assert (list(Path().glob("exports/*/*")), len(requests_at(definitions, tick))) == ([], 1)


def test_scheduled_export_of_a_scoped_resource_holds_that_scope_alone(history, embedded):
    for tenant in (7, 8):
        Shop(embedded).load(f"code\nshared\nfor {tenant}\n", office.notes, scope={"tenant": tenant})
    digest = Export("digest", office.notes, schedule="@daily", options=ExportOptions(scope={"tenant": 8}))
    definitions = build_definitions([digest])
    (request,) = requests_at(definitions, datetime(2025, 3, 31, tzinfo=UTC))
    result = definitions.resolve_job_def("export_digest").execute_in_process(request.run_config)
    assert sorted(lines(result)) == ["code", "for 8", "shared"]
    assert [path.parent for path in Path("exports").rglob("*.csv")] == [Path("exports/digest/8")]


@pytest.mark.parametrize(
    "line", ["30 2 * * *", "0 * * * *", "30 0-23 * * *", "0 */2 * * *", "*/20 0 * * *", "0 6 */2 * 1"]
)
@pytest.mark.parametrize(
    ("zone", "eve"),
    [
        ("Europe/Paris", "2025-03-29T20:00Z"),
        ("Europe/Paris", "2025-10-25T20:00Z"),
        ("America/Santiago", "2025-09-06T00:00Z"),
    ],
)
def test_scheduled_periods_neither_overlap_nor_leave_a_gap_when_the_clocks_change(history, line, zone, eve):
    digest = Export("digest", bounds, schedule=line, timezone=zone)
    definitions, periods = build_definitions([digest]), []
    for tick in islice(schedule_execution_time_iterator(datetime.fromisoformat(eve).timestamp(), line, zone), 8):
        for request in requests_at(definitions, tick):
            status = dg.DagsterRunStatus.SUCCESS
            history.add_run(dg.DagsterRun("export_digest", tags=request.tags, status=status))
            due = request.run_config["ops"]["exports__digest__csv"]["config"]["due"]
            periods.append([each.timestamp() for each in period_of(digest, datetime.fromisoformat(due))])
    assert len(periods) > 1
    assert {later[0] - earlier[1] for earlier, later in pairwise(periods)} == {0}


@pytest.mark.parametrize(("day", "hours"), [("2025-03-31", 23), ("2025-06-02", 24), ("2025-10-27", 25)])
def test_period_without_a_schedule_is_yesterday_in_the_exports_zone(day, hours):
    midnight = datetime.fromisoformat(day).replace(tzinfo=PARIS)
    start, end = period_of(Export("digest", bounds, timezone="Europe/Paris"), midnight + timedelta(hours=9))
    assert (end, (end.timestamp() - start.timestamp()) / 3600) == (midnight, hours)
