import json
import os
from pathlib import Path

import pytest
from orchestration.support import Crash, consumed, crash_after, let_settle, write
from shop import Shop

from hery_pipelines.dropfolder import local
from hery_pipelines.ledger.entries import recent_entries
from hery_pipelines.registry import load_registry
from hery_pipelines.runs import submit
from hery_pipelines.runs.submit import store_upload

UPLOADS = Path("uploads")


def left():
    """Whatever is in the drop folder, but for the results and the folders of the resources."""
    paths = [path.relative_to(UPLOADS) for path in UPLOADS.rglob("*") if "results" not in path.parts]
    return sorted(str(path) for path in paths if path.name not in ("products", "notes", "steps", ".taken"))


def test_dropped_file_is_imported_and_answered_beside_where_it_was(deployment):
    write("uploads/products/march.csv", "sku,title\na,Anvil\nb,x\n")
    let_settle(deployment)
    outcome = deployment.outcome(deployment.carry_out(*deployment.tick("hery_uploads")))
    results = {path.name.split(".", 2)[2]: path for path in Path("uploads/products/results").glob("march.*")}
    assert (sorted(results), left()) == (["json", "rejected.csv", "txt"], [])
    assert json.loads(results["json"].read_text()) == outcome.model_dump(mode="json")
    assert results["rejected.csv"].read_bytes() == Path(outcome.rejected_file).read_bytes()
    lines = results["txt"].read_text("utf-8-sig").splitlines()
    assert [lines[1], lines[-1]] == ["2 rows: 1 created, 1 rejected.", str(outcome.errors[0])]
    let_settle(deployment)
    assert deployment.tick("hery_uploads") == []


def test_file_that_its_run_refuses_is_handed_back(deployment):
    write("uploads/products/march.csv", "sku,colour\na,red\n")
    let_settle(deployment)
    assert deployment.outcome(deployment.carry_out(*deployment.tick("hery_uploads"))).status == "refused"
    assert [each.read_text() for each in UPLOADS.glob("products/results/march.*.original.csv")] == [
        "sku,colour\na,red\n"
    ]


def test_dropped_file_is_told_what_its_sender_can_do(deployment):
    write("uploads/products/march.csv", "sku,title,launched\na,Anvil,25.03.20\n")
    let_settle(deployment)
    (error,) = deployment.outcome(deployment.carry_out(*deployment.tick("hery_uploads"))).errors
    assert error.message.endswith(
        "Write all four digits, or ask the application's owner to set earliest_year for this folder."
    )


def test_file_that_meets_a_pending_migration_waits_for_it(sweep, embedded):
    Shop(embedded).sql("alter table products drop column blurb")
    write("uploads/products/p.csv", "sku,title\n")
    assert (sweep(3), left(), list(UPLOADS.rglob("*.json"))) == ([], ["products/p.csv"], [])
    Shop(embedded).sql("alter table products add column blurb text")
    assert sweep() == [("p.csv", "sku,title\n")]


def test_sensor_preview_neither_loses_nor_repeats_a_file(deployment):
    write("uploads/steps/s.csv", "step\na\n")
    let_settle(deployment)
    (previewed,) = deployment.tick("hery_uploads", preview=True)
    (request,) = deployment.tick("hery_uploads")
    deployment.carry_out(request)
    assert (request.run_key, consumed(), deployment.statuses()) == (previewed.run_key, ["a"], ["completed"])


def test_scope_comes_from_the_folder_and_the_answer_stays_in_it(deployment):
    for tenant in (7, 8):
        write(f"uploads/notes/{tenant}/n.csv", f"code\nfor {tenant}\n")
    let_settle(deployment)
    for request in deployment.tick("hery_uploads"):
        deployment.carry_out(request)
    assert sorted(Shop(deployment.engine).sql("select tenant, code from notes")) == [(7, "for 7"), (8, "for 8")]
    assert sorted(path.parts[2] for path in UPLOADS.rglob("results/*.json")) == ["7", "8"]
    key = submit.scope_key(load_registry().importable("notes"), {"tenant": 7}, deployment.engine)
    assert [each.request.dropped_in for each in recent_entries(deployment.engine, "notes", 9, key)] == ["notes/7"]


def test_answer_that_could_not_be_written_is_written_later(deployment):
    write("uploads/steps/s.csv", "step\na\n")
    let_settle(deployment)
    (request,) = deployment.tick("hery_uploads")
    obstacle = write("uploads/steps/results")
    assert deployment.carry_out(request).success
    obstacle.unlink()
    deployment.tick("hery_recovery")
    assert sorted(path.suffix for path in obstacle.iterdir()) == [".json", ".txt"]


def test_each_resource_gets_its_folder(sweep):
    sweep()
    assert sorted(path.name for path in UPLOADS.iterdir()) == ["notes", "products", "steps"]


def test_growing_file_is_taken_only_when_it_has_settled(sweep):
    write("uploads/steps/s.csv", "step\n")
    assert sweep() == []
    write("uploads/steps/s.csv", "step\na\n")
    assert sweep() == []
    assert sweep() == [("s.csv", "step\na\n")]


def test_stalled_copy_is_left_until_its_writer_closes_it(sweep):
    with write("uploads/steps/s.csv", "step\n").open("a") as file:
        assert sweep(3) == []
        file.write("a\n")
    assert sweep(2) == [("s.csv", "step\na\n")]


@pytest.mark.parametrize("modified", [0, 4_000_000_000], ids=["1970", "2096"])
def test_modification_time_neither_hastens_nor_holds_up_a_file(sweep, modified):
    os.utime(write("uploads/steps/s.csv", "step\n"), (modified, modified))
    assert (sweep(), sweep()) == ([], [("s.csv", "step\n")])


def test_ten_files_at_once_are_each_taken_once(sweep):
    files = [(f"{number}.csv", f"step\n{number}\n") for number in range(10)]
    for name, text in files:
        write(f"uploads/steps/{name}", text)
    assert (sweep(4), left()) == (files, [])


def test_same_file_dropped_twice_is_taken_twice(sweep):
    for _ in range(2):
        os.utime(write("uploads/steps/s.csv", "step\n"), (0, 0))
        taken = sweep(2)
    assert taken == [("s.csv", "step\n")] * 2


def test_file_that_is_overwritten_during_a_sweep_has_to_settle_again(sweep, monkeypatch):
    write("uploads/steps/1.csv", "step\n")
    write("uploads/steps/2.csv", "step\nold\n")
    sweep()
    store = store_upload

    def store_and_overwrite(*arguments):
        write("uploads/steps/2.csv", "st")
        return store(*arguments)

    monkeypatch.setattr(local, "store_upload", store_and_overwrite)
    assert (sweep(), left()) == ([("1.csv", "step\n")], ["steps/2.csv"])


def test_unfinished_and_hidden_files_are_passed_over(sweep):
    names = [".s.csv", "Thumbs.db", "s.csv.crdownload", "s.csv.part", "~$s.xlsx"]
    for name in names:
        write(f"uploads/steps/{name}", "step\n")
    assert (sweep(2), left()) == ([], [f"steps/{name}" for name in names])


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("s.csv", "Drop the file in the folder of its resource: "),
        ("step/s.csv", 'There is nothing named "step" to import. Did you mean "steps"?'),
        ("steps/s.pdf", 'There is no format "pdf".'),
        ("steps/march/s.csv", "Files for steps go in the folder steps/."),
        ("notes/s.csv", "Files for notes go in the folder notes/<tenant>/."),
        ("notes/seven/s.csv", '"seven"'),
        (os.fsdecode(b"caf\xe9/s.csv"), 'The name of the folder "caf?" is not UTF-8.'),
    ],
)
def test_file_that_cannot_be_an_import_is_handed_back_with_the_reason(sweep, path, reason):
    dropped = write(UPLOADS / path, "mine")
    assert sweep(4) == []
    results = dropped.parent / "results"
    (answer,) = [json.loads(each.read_text()) for each in results.glob("*.json")]
    assert answer["status"] == "refused"
    assert reason in answer["errors"][0]["message"]
    assert ([each.read_text() for each in results.glob("*.original.*")], dropped.exists()) == (["mine"], False)


def test_file_past_the_size_limit_is_handed_back(sweep, monkeypatch):
    monkeypatch.setenv("HERY_MAX_FILE_MB", "1")
    write("uploads/steps/s.csv", "x" * (2**20 + 1))
    assert sweep(2) == []
    assert [json.loads(each.read_text())["errors"][0]["code"] for each in UPLOADS.rglob("*.json")] == ["too_large"]


@pytest.mark.parametrize("target", ["private/s.csv", "private", "nothing"])
def test_link_is_answered_and_not_followed(sweep, target):
    private = write("private/s.csv", "step\nsecret\n")
    Path("uploads/steps").mkdir(parents=True)
    Path("uploads/steps/link.csv").symlink_to(Path(target).resolve())
    assert (sweep(3), left(), list(private.parent.iterdir())) == ([], [], [private])
    (answer,) = Path("uploads/steps/results").glob("*.txt")
    assert "This is a link or a device, and is not followed." in answer.read_text()


def test_file_that_cannot_be_answered_does_not_hold_up_the_rest(sweep):
    Path("private").mkdir()
    write("uploads/steps/1.pdf")
    write("uploads/steps/2.csv", "step\n")
    Path("uploads/steps/results").symlink_to(Path("private").resolve())
    assert (sweep(3), list(Path("private").iterdir())) == ([("2.csv", "step\n")], [])


@pytest.mark.parametrize(
    "step",
    [(Path, "mkdir"), (Path, "rename"), (local, "store_upload"), (submit, "add_entry"), (Path, "unlink")],
    ids=lambda s: s[1],
)
def test_crash_after_any_step_neither_loses_nor_repeats_the_file(sweep, step):
    write("uploads/steps/s.csv", "step\na\n")
    sweep()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        crash_after(patch, *step)
        sweep()
    assert (sweep(3), left()) == ([("s.csv", "step\na\n")], [])


def test_crash_while_handing_back_leaves_one_answer_and_the_file(sweep):
    write("uploads/steps/s.pdf", "mine")
    sweep()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        crash_after(patch, local, "write_result")
        sweep()
    sweep()
    assert sorted(path.suffix for path in Path("uploads/steps/results").iterdir()) == [".json", ".pdf", ".txt"]
