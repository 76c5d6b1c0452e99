"""The drop folder and the export folder as URLs, against an S3 server on loopback."""

import json
import math
import sys
import time
import tracemalloc
from io import BytesIO
from pathlib import Path

import pytest
import s3fs
from orchestration.support import Crash, Rows, aged, consumed, crash_after, facts, failure, let_settle, materialise
from shop import Shop, products

from hery_pipelines import OptionsError
from hery_pipelines.dropfolder import s3
from hery_pipelines.dropfolder.local import open_drop_folder
from hery_pipelines.ledger.entries import find_entries
from hery_pipelines.ledger.folder import ImportFolder, imports_folder
from hery_pipelines.orchestration import queue_import
from hery_pipelines.registry import load_registry
from hery_pipelines.runs import submit
from hery_pipelines.settings import MEGABYTE, load_settings
from hery_pipelines.storage.s3 import PART_BYTES, ObjectPath, write_object


@pytest.fixture(autouse=True)
def folders(bucket, monkeypatch):
    monkeypatch.setenv("HERY_UPLOAD_DIR", f"s3://{bucket.name}/in/")
    monkeypatch.setenv("HERY_EXPORT_DIR", f"s3://{bucket.name}/out")


def after(monkeypatch, owner, name, deed):
    """Does the deed once, when that function next returns."""
    real, deeds = getattr(owner, name), [deed]

    def wrapped(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if deeds:
            deeds.pop()()
        return result

    monkeypatch.setattr(owner, name, wrapped)


def test_dropped_object_is_imported_and_answered_beside_where_it_was(deployment, bucket):
    bucket.put("in/products/märz [1] 50%.csv", "sku,title\na,Anvil\nb,x\n")
    let_settle(deployment)
    outcome = deployment.outcome(deployment.carry_out(*deployment.tick("hery_uploads")))
    results = {key.split(".", 2)[2]: key for key in bucket.listing("in/products/results/märz [1] 50%.")}
    assert (list(results), bucket.listing()) == (["json", "rejected.csv", "txt"], list(results.values()))
    assert json.loads(bucket.get(results["json"])) == outcome.model_dump(mode="json")
    assert bucket.get(results["rejected.csv"]) == Path(outcome.rejected_file).read_bytes()
    assert Shop(deployment.engine).sql("select sku, title from products") == [("a", "Anvil")]
    let_settle(deployment)
    assert (deployment.tick("hery_uploads"), list(Path().iterdir())) == ([], [Path(".hery")])


def test_whole_bucket_can_be_the_drop_folder_and_scope_comes_from_the_key(deployment, bucket, monkeypatch):
    monkeypatch.setenv("HERY_UPLOAD_DIR", f"s3://{bucket.name}")
    bucket.put("notes/7/n.csv", "code\nfor 7\n")
    bucket.put("notes//8/n.csv", "code\nfor 8\n")
    let_settle(deployment)
    for request in deployment.tick("hery_uploads"):
        deployment.carry_out(request)
    assert sorted(Shop(deployment.engine).sql("select tenant, code from notes")) == [(7, "for 7"), (8, "for 8")]
    assert {key.rpartition("/")[0] for key in bucket.listing()} == {"notes/7/results", "notes/8/results"}


def test_folder_marks_unfinished_files_and_other_prefixes_are_passed_over(sweep, bucket):
    keys = ["in/steps/", "in/steps/.old/s.csv", "in/steps/results/s.csv", "in/steps/s.csv.part", "inner/steps/s.csv"]
    for key in keys:
        bucket.put(key)
    assert (sweep(3), bucket.listing()) == ([], keys)


def test_listing_of_several_pages_is_read_to_its_end(sweep, bucket, monkeypatch):
    real = s3fs.S3FileSystem.call_s3

    def in_twos(storage, method, **query):
        return real(storage, method, **({"MaxKeys": 2} | query if method == "list_objects_v2" else query))

    monkeypatch.setattr(s3fs.S3FileSystem, "call_s3", in_twos)
    files = [(f"{number}.csv", f"step\n{number}\n") for number in range(5)]
    for name, text in files:
        bucket.put(f"in/steps/{name}", text)
    assert (sweep(2), bucket.listing()) == (files, [])


def test_same_bytes_dropped_again_are_taken_again(embedded, bucket):
    sightings = {}
    for count in (1, 2):
        bucket.put("in/steps/s.csv", "step\na\n")
        while bucket.listing():  # In real time, since it is the wait that tells the two apart.
            sightings = open_drop_folder(load_registry(), embedded).sweep(sightings, math.inf)
            time.sleep(0.05)
        assert len(find_entries(embedded)) == count


@pytest.mark.parametrize(
    "step", [(ImportFolder, "store"), (submit, "add_entry"), (s3, "delete_object")], ids=lambda step: step[1]
)
def test_crash_after_any_step_neither_loses_nor_repeats_the_object(sweep, bucket, step):
    bucket.put("in/steps/s.csv", "step\na\n")
    sweep()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        crash_after(patch, *step)
        sweep()
    assert (sweep(3), bucket.listing()) == ([("s.csv", "step\na\n")], [])


@pytest.mark.parametrize(
    ("moment", "taken"),
    [
        ("hery_pipelines.dropfolder.common:check_database", ["new"]),
        ("hery_pipelines.runs.submit:add_entry", ["old", "new"]),
        ("hery_pipelines.storage.s3:is_current", ["old", "new"]),
    ],
    ids=["before the download", "after it", "just before the deletion"],
)
def test_object_that_replaces_one_being_taken_is_taken_once_in_its_turn(sweep, bucket, monkeypatch, moment, taken):
    bucket.put("in/steps/s.csv", "old")
    module, name = moment.split(":")
    after(monkeypatch, sys.modules[module], name, lambda: bucket.put("in/steps/s.csv", "new"))
    assert (sweep(5), bucket.listing()) == ([("s.csv", text) for text in taken], [])


def test_object_that_is_replaced_during_its_download_is_never_stored_as_a_mix(sweep, bucket, monkeypatch):
    size = 3 * PART_BYTES
    bucket.put("in/steps/s.csv", "o" * size)
    after(monkeypatch, s3fs.S3File, "read", lambda: bucket.put("in/steps/s.csv", "n" * size))
    assert [(set(text), len(text)) for _, text in sweep(4)] == [({"n"}, size)]
    assert (bucket.listing(), len(list(imports_folder().iterdir()))) == ([], 1)


def test_object_that_cannot_be_deleted_is_imported_once(sweep, bucket, monkeypatch, caplog):
    def forbid(_):
        raise PermissionError("Access Denied")

    monkeypatch.setattr(s3, "delete_object", forbid)
    bucket.put("in/steps/s.csv", "step\n")
    assert (sweep(4), bucket.listing()) == ([("s.csv", "step\n")], ["in/steps/s.csv"])
    assert "in/steps/s.csv could not be taken from the drop folder: Access Denied" in caplog.text


@pytest.mark.parametrize(
    ("key", "size", "code"),
    [("in/s.csv", 4, "unreadable"), ("in/steps/s.pdf", 0, "unreadable"), ("in/steps/s.csv", MEGABYTE + 1, "too_large")],
)
def test_object_that_cannot_be_an_import_is_handed_back_once_despite_a_crash(
    sweep, bucket, monkeypatch, key, size, code
):
    monkeypatch.setenv("HERY_MAX_FILE_MB", "1")
    bucket.put(key, "x" * size)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        crash_after(patch, s3, "copy_object")
        sweep(2)
    assert sweep(2) == []
    answer, original, _ = bucket.listing()
    assert original.startswith(key.rpartition("/")[0] + "/results/s.")
    assert (json.loads(bucket.get(answer))["errors"][0]["code"], bucket.get(original)) == (code, b"x" * size)


def test_storage_that_is_down_does_not_hold_up_queued_imports(deployment, outage, caplog):
    queue_import("steps", BytesIO(b"step\na\n"))
    deployment.carry_out(*deployment.tick("hery_uploads"))
    assert (consumed(), "/in could not be listed: Could not connect" in caplog.text) == (["a"], True)


def test_answer_that_met_an_outage_is_written_later(deployment, bucket, request, endpoint, monkeypatch):
    bucket.put("in/steps/s.csv", "step\na\n")
    let_settle(deployment)
    (run,) = deployment.tick("hery_uploads")
    request.getfixturevalue("outage")
    s3fs.S3FileSystem.clear_instance_cache()
    assert (deployment.carry_out(run).success, bucket.listing()) == (True, [])
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    s3fs.S3FileSystem.clear_instance_cache()
    deployment.tick("hery_recovery")
    assert [Path(key).suffix for key in bucket.listing("in/steps/results/")] == [".json", ".txt"]


def test_export_is_an_object_whose_url_is_in_the_metadata_and_the_event(embedded, bucket, listener):
    Shop(embedded).load("sku,title\n007,Anvil\n")
    told = facts(materialise(products, columns=["sku", "title"], bom=False))
    (key,) = bucket.listing("out/products/products_")
    assert bucket.get(key) == b"sku,title\r\n007,Anvil\r\n"
    details = {"path": f"s3://{bucket.name}/{key}", "rows": 1, "bytes": 22}
    assert told.items() >= details.items() <= listener.events[-1].items()


@pytest.mark.parametrize("ending", [None, RuntimeError(), KeyboardInterrupt()], ids=["whole", "failed", "cancelled"])
def test_half_written_export_is_never_seen(bucket, ending):
    line, count, seen = "x" * 998, 2 * PART_BYTES // 1000, []

    class Long(Rows):
        def rows(self):
            yield from [(line,)] * count
            seen.append((bucket.listing(), len(bucket.unfinished())))
            yield from super().rows()

    result = materialise(Long(ending), bom=False)
    whole = [] if ending else [("n\r\n" + f"{line}\r\n" * count + "1\r\n").encode()]
    assert (seen, result.success, bucket.unfinished()) == ([([], 1)], not ending, [])
    assert [bucket.get(key) for key in bucket.listing()] == whole


def test_export_to_a_bucket_that_is_not_there_fails_and_says_where(monkeypatch):
    monkeypatch.setenv("HERY_EXPORT_DIR", "s3://missing")
    message = failure(materialise(Rows())).description
    assert message.startswith('"s3://missing/rows/rows_')
    assert message.endswith("could not be written: The specified bucket does not exist.")


def test_memory_does_not_grow_with_the_object(embedded, bucket):
    def peak(deed):
        tracemalloc.start()
        try:
            deed()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def take():
        folder = open_drop_folder(load_registry(), embedded)
        folder.sweep(aged(folder.sweep({}, math.inf)), math.inf)

    def peaks(megabytes):
        path = ObjectPath(bucket.name, "in/steps/s.csv")
        return peak(lambda: write_object(path, (bytes(MEGABYTE) for _ in range(megabytes)))), peak(take)

    write_object(ObjectPath(bucket.name, "warm"), [b"up"])
    small, large = peaks(32), peaks(128)
    sizes = [ImportFolder(each.id).upload.stat().st_size / MEGABYTE for each in find_entries(embedded)]
    assert sizes == [32, 128]
    assert max(more - less for less, more in zip(small, large, strict=True)) < 3 * PART_BYTES


@pytest.mark.parametrize(
    ("name", "url", "reason"),
    [
        ("HERY_UPLOAD_DIR", "s3://ann:s3cret@bucket/in", "a URL such as s3://bucket/folder, without credentials."),
        ("HERY_EXPORT_DIR", "ftp://s3cret/out", "a URL such as s3://bucket/folder, without credentials."),
        ("HERY_HOME", "s3://s3cret/home", "it should be a folder, since its files are locked."),
        ("HERY_UPLOAD_DIR", "s3://s3cret/in", "object storage needs an extra. Install hery-pipelines[s3]."),
    ],
)
def test_url_that_cannot_be_used_is_refused_unquoted(monkeypatch, name, url, reason):
    monkeypatch.delenv("HERY_UPLOAD_DIR")
    monkeypatch.delenv("HERY_EXPORT_DIR")
    monkeypatch.setenv(name, url)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OptionsError, match=f"^{name} cannot be") as raised:
        patch.setitem(sys.modules, "s3fs", None)
        load_settings()
    assert (str(raised.value).endswith(reason), "s3cret" in str(raised.value)) == (True, False)


def test_parts_of_an_upload_are_equal(bucket, monkeypatch):
    sizes, real = [], s3fs.S3File._call_s3

    def note(file, method, *arguments, **keywords):
        sizes.extend([len(keywords["Body"])] if method == "upload_part" else [])
        return real(file, method, *arguments, **keywords)

    monkeypatch.setattr(s3fs.S3File, "_call_s3", note)
    write_object(ObjectPath(bucket.name, "large"), [b"x" * 3 * MEGABYTE] * 6)
    assert sizes == [PART_BYTES, PART_BYTES, 2 * MEGABYTE]
