"""Reports an import's end: by the event `import.done`, and for a dropped file by result files in the drop folder."""

import logging
from datetime import datetime
from pathlib import Path, PurePath

import sqlalchemy as sa

from hery_pipelines.importing.report.result_files import all_errors
from hery_pipelines.ledger import transitions
from hery_pipelines.ledger.entries import LedgerEntry, get_entry, utc_now
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.outcome import INTERRUPTED, Outcome, summary_lines
from hery_pipelines.settings import load_settings
from hery_pipelines.storage.atomic import copy_atomically, write_atomically
from hery_pipelines.storage.s3 import AnyPath
from hery_pipelines.webhook import ATTEMPTS, event_id, pause_after, post_event

RESULTS = "results"

log = logging.getLogger("hery_pipelines")


def send_notifications(engine: sa.Engine, import_id: str, attempts: int = ATTEMPTS) -> bool:
    """Sends the pending notifications, and returns False if one failed. The caller must hold the import's lease."""
    entry = get_entry(engine, import_id)
    written = not entry.answer_due or _write_drop_result(engine, entry)
    is_due = entry.unannounced and (entry.notify_after is None or entry.notify_after <= utc_now())
    return (not is_due or _post_done_event(engine, entry, attempts)) and written


def _post_done_event(engine: sa.Engine, entry: LedgerEntry, attempts: int) -> bool:
    assert entry.outcome is not None
    event = {"event": "import.done", "file_name": entry.request.file_name}
    event |= entry.outcome.model_dump(mode="json", exclude={"errors"})
    errors = (each.model_dump() for each in all_errors(entry.outcome))
    failures = (entry.notify_failures or 0) + 1
    delivered = post_event(event_id(entry.id, entry.finished_at), event, errors, attempts)
    if not delivered and (pause := pause_after(failures)) is not None:
        transitions.postpone_notification(engine, entry.id, failures, pause)
    else:
        transitions.mark_notified(engine, entry.id)
    return delivered


def _write_drop_result(engine: sa.Engine, entry: LedgerEntry) -> bool:
    assert entry.outcome is not None and entry.request.dropped_in is not None
    try:
        folder = load_settings().upload_dir / entry.request.dropped_in
        stored = ImportFolder(entry.id)
        original = stored.fetch(stored.upload) if entry.status == "refused" else None
        write_result(folder, entry.request.file_name or "", entry.created_at, entry.outcome, original)
    except OSError as error:
        log.warning("The result of import %s could not be put in the drop folder: %s", entry.id, error)
        return False
    transitions.mark_result_written(engine, entry.id)
    return True


def original_suffix(dropped: PurePath) -> str:
    """Returns the suffix for a refused file that is put beside its result files."""
    return f".original{dropped.suffix[:20]}"


def write_result(
    folder: AnyPath, file_name: str, stamp: datetime, outcome: Outcome, original: Path | None = None
) -> AnyPath:
    """Writes the result files, and returns their path without a suffix. The JSON comes last, to show completion."""
    results = folder / RESULTS
    base = f"{Path(file_name).stem[:50]}.{stamp:%Y%m%d-%H%M%S}-{outcome.id[:8]}"
    if isinstance(results, Path):
        if results.is_symlink():
            raise PermissionError(f"{results} is a link, and is not followed")
        results.mkdir(parents=True, exist_ok=True)
    if outcome.rejected_file:
        rejected = (stored := ImportFolder(outcome.id)).fetch(stored.report(outcome.rejected_file))
        copy_atomically(rejected, results / f"{base}.{rejected.name}")
    if original:
        copy_atomically(original, results / f"{base}{original_suffix(PurePath(file_name))}")
    lines = [*summary_lines(outcome), *(f"Note: {each}" for each in outcome.warnings), *map(str, outcome.errors)]
    if outcome.status in INTERRUPTED:
        lines.append(f"To resume it, run: hery resume {outcome.id}")
    write_atomically(results / f"{base}.txt", ["".join(line + "\r\n" for line in lines).encode("utf-8-sig")])
    write_atomically(results / f"{base}.json", [outcome.model_dump_json(indent=2).encode()])
    return results / base
