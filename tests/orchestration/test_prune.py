import io
import re
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from orchestration import office
from orchestration.support import consumed, write
from shop import Product, Shop, products

from hery_pipelines import ImportFailedError, ImportOptions, OptionsError, get_import, resume_import, undo_import
from hery_pipelines.cli import main
from hery_pipelines.ledger.entries import get_entry, utc_now
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.lease import lease
from hery_pipelines.ledger.tables import IMPORTS
from hery_pipelines.orchestration import queue_import
from hery_pipelines.runs.prune import prune

ANY_AGE = timedelta(seconds=-1)
FILES = ("errors_file", "rejected_file")
FILE = "sku,title\na,Anvil\nb,x\n"


def test_old_import_loses_its_files_and_journal_and_keeps_its_counts(embedded):
    old, recent = Shop(embedded).load(FILE), Shop(embedded).load(FILE)
    Shop(embedded).sql(IMPORTS.update().filter_by(id=old.id).values(finished_at=utc_now() - timedelta(days=31)))
    assert CliRunner().invoke(main, ["prune"]).stdout.startswith("Pruned 1 import and 0 work folders")
    assert [path.name for path in Path(".hery/imports").iterdir()] == [recent.id]
    assert Shop(embedded).sql("select import_id from hery_batches") == [(recent.id,)]
    assert get_import(old.id, embedded) == old.model_copy(update=dict.fromkeys(FILES) | {"errors": [], "warnings": []})
    with pytest.raises(OptionsError, match="pruned"):
        undo_import(products, old.id, embedded)


def test_no_cell_stays_in_the_ledger(embedded):
    shop = Shop(embedded)
    shop.load("sku,title\na,Secret old\n")
    changed = shop.load("sku,title,launched\na,Secret new,25/03/1971\nb,Bolt,01/02/1971\nc,Cog,Secret day\n")
    headless = shop.load("Secret one,Secret two\na,red\n")
    assert (len(changed.errors), len(changed.changes), "1971" in changed.warnings[-1]) == (1, 2, True)
    assert all("Secret" in repr(get_entry(embedded, each.id)) for each in (changed, headless))
    prune(embedded, ANY_AGE)
    assert not re.search("Secret|/1971", repr([get_entry(embedded, each.id) for each in (changed, headless)]))


def test_dry_run_counts_and_takes_nothing(embedded):
    outcome = Shop(embedded).load(FILE)
    assert prune(embedded, ANY_AGE, dry_run=True).imports == 1
    assert (Path(outcome.rejected_file).exists(), undo_import(products, outcome.id, embedded).removed) == (True, 1)


def test_queued_import_and_the_one_that_it_amends_are_kept(deployment):
    amended = Shop(deployment.engine).load(FILE)
    queue_import("products", io.BytesIO(b"sku,title\na,Again\nb,Bolt\n"), ImportOptions(amends=amended.id))
    assert prune(deployment.engine, ANY_AGE) == (0, 0, 0)
    deployment.carry_out(*deployment.tick("hery_uploads"))
    assert Shop(deployment.engine).column(Product.title) == ["Anvil", "Bolt"]
    assert prune(deployment.engine, ANY_AGE).imports == 2


def test_running_import_keeps_its_upload_and_work_folder(embedded):
    pruned = set()
    outcome = Shop(embedded).load(FILE, on_progress=lambda _: pruned.add(prune(embedded, ANY_AGE)))
    assert (pruned, outcome.created) == ({(0, 0, 0)}, 1)


def test_import_that_a_process_holds_is_kept_and_the_others_go(embedded, monkeypatch):
    monkeypatch.setattr("hery_pipelines.runs.prune.IMPORTS_PER_TRANSACTION", 2)
    outcomes = [Shop(embedded).load(FILE) for _ in range(5)]
    with lease(embedded, outcomes[1].id):
        assert prune(embedded, ANY_AGE).imports == 4
    assert [get_entry(embedded, each.id).pruned for each in outcomes] == [True, False, True, True, True]
    assert [path.name for path in Path(".hery/imports").iterdir()] == [outcomes[1].id]


def test_failed_import_loses_only_its_work_folder_and_still_resumes(embedded):
    fault = write("b.fail")
    with pytest.raises(ImportFailedError) as raised:
        Shop(embedded).load("step\na\nb\n", office.steps, batch_size=1)
    fault.unlink()
    folder = ImportFolder(import_id := raised.value.outcome.id)
    write(folder.work / "left by a killed process", "12345")
    assert (prune(embedded, ANY_AGE), folder.work.exists()) == ((0, 1, 5), False)
    assert (resume_import(office.steps, import_id, embedded).accepted, consumed()) == (2, ["a", "b"])


def test_import_is_kept_until_it_has_been_announced(deployment, listener):
    listener.status = 503
    Shop(deployment.engine).load(FILE)
    assert prune(deployment.engine, ANY_AGE).imports == 0
    listener.status = 204
    deployment.let_pauses_pass()
    deployment.tick("hery_recovery")
    assert (listener.endings(), prune(deployment.engine, ANY_AGE).imports) == (["completed"], 1)


def test_upload_that_this_ledger_does_not_know_is_left_alone(embedded):
    upload = write(ImportFolder("f" * 32).upload, "another database's")
    assert (prune(embedded, ANY_AGE), upload.exists()) == ((0, 0, 0), True)
