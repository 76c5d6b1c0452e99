"""Makes the outcome, the lists of errors and changes, and the file of rejected rows, also after a failure."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice

import sqlalchemy as sa

from hery_pipelines.database.connection import with_retry
from hery_pipelines.errors import ExportError, HeryError
from hery_pipelines.formats.registry import READ_ONLY
from hery_pipelines.formats.xlsx import XLSX
from hery_pipelines.importing.context import Refusal, StageContext
from hery_pipelines.importing.parse.stage import ParsedFile
from hery_pipelines.importing.report.rejected_file import rejected_rows
from hery_pipelines.importing.report.result_files import SortedLines, write_list
from hery_pipelines.importing.resolve.stage import ResolvedFile
from hery_pipelines.importing.write.stage import WrittenFile
from hery_pipelines.ledger import checkpoints, transitions
from hery_pipelines.ledger.checkpoints import BatchRecord, ChangeLine, Counts, ErrorLine
from hery_pipelines.ledger.entries import Findings, LedgerEntry, get_entry
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.lease import check_lease
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.outcome import MAX_LISTED, Change, Outcome, RowError, Status
from hery_pipelines.remedies import FOR_DROPPED_FILES, reword
from hery_pipelines.storage.atomic import write_atomically
from hery_pipelines.storage.disk_dict import Scratch

log = logging.getLogger("hery_pipelines")


def report(context: StageContext, result: WrittenFile | Refusal) -> Outcome:
    context.progress("report", 0)
    entry, scratch = get_entry(context.engine, context.id), context.workspace.scratch
    if isinstance(result, Refusal):
        outcome = blank_outcome(entry, "refused", result.total, result.findings)
        _summarise(entry, outcome, result.forecast, result.causes, scratch)
    else:
        outcome = blank_outcome(entry, "completed", result.parsed.total, result.findings)
        errors = _summarise(entry, outcome, result.records, [result.halted] if result.halted else [], scratch)
        if outcome.rejected:
            _write_rejected_file(context, result.parsed, result.findings, errors, outcome)
    context.progress("report", outcome.total)
    transitions.mark_finished(context.engine, entry, outcome, result.findings)
    return outcome


def _write_rejected_file(
    context: StageContext, parsed: ParsedFile, findings: Findings, errors: SortedLines[ErrorLine], outcome: Outcome
) -> None:
    is_merged = bool(findings.is_merged)
    file_format = XLSX if parsed.format.name in READ_ONLY else parsed.format
    path = context.folder.rejected(file_format.name)
    try:
        write_atomically(path, file_format.write(rejected_rows(context, parsed, errors.by_row(), is_merged)))
        outcome.rejected_file = context.folder.publish(path)
    except ExportError as error:
        outcome.warnings.append(f"There is no file of the rejected rows. {error}")


def rejected_so_far(context: StageContext, resolved: ResolvedFile) -> str | None:
    """Writes the rows that the committed batches of an interrupted import have rejected, and returns the path."""
    outcome = blank_outcome(context.entry, "failed", 0, Findings())
    errors = SortedLines(ErrorLine, context.workspace.scratch)
    # What stopped the import may stop this too.
    with suppress(OSError, Scratch.Error, HeryError, sa.exc.DBAPIError):
        ensure_ledger(context.engine)
        with_retry(context.engine, partial(check_lease, import_id=context.id))
        if checkpoints.committed_counts(context.engine, context.id).rows["rejected"]:
            for record in checkpoints.batch_records(context.engine, context.id):
                errors.add(_reworded(record.errors, _wording(context.entry)))
            _write_rejected_file(context, resolved.parsed, resolved.findings, errors, outcome)
    return outcome.rejected_file


def report_interruption(
    engine: sa.Engine, entry: LedgerEntry, status: Status, cause: str, rejected_file: str | None = None
) -> Outcome:
    """Records an import as failed or cancelled, with the counts and the errors of the batches that it committed."""
    with_retry(engine, partial(check_lease, import_id=entry.id))  # Or it would replace its successor's reports.
    outcome = blank_outcome(entry, status, entry.total or 0, entry.findings)
    reason, outcome.rejected_file = ErrorLine.of_file(status, cause), rejected_file
    try:
        with ImportFolder(entry.id).scratch() as scratch:
            _summarise(entry, outcome, checkpoints.batch_records(engine, entry.id), [reason], scratch)
    except (OSError, Scratch.Error) as error:  # A full disk may be why it broke off.
        log.warning("The report of import %s could not be written: %s", entry.id, error)
        outcome = running_outcome(engine, entry).model_copy(update={"status": status, "progress": None})
        outcome.error_count, outcome.errors = 1, [RowError(**reason._asdict())]
    transitions.mark_finished(engine, entry, outcome, entry.findings)
    return outcome


def blank_outcome(entry: LedgerEntry, status: Status, total: int, findings: Findings) -> Outcome:
    request = entry.request
    return Outcome(
        id=entry.id,
        resource=entry.resource,
        status=status,
        dry_run=bool(request.options.dry_run),
        requested_by=request.requested_by,
        total=total,
        warnings=[reword(each, _wording(entry)) for each in findings.warnings],
        unmatched=findings.unmatched,
    )


def _wording(entry: LedgerEntry) -> Mapping[str, str]:
    return {} if entry.request.dropped_in is None else FOR_DROPPED_FILES


def _reworded(lines: Sequence[ErrorLine], wording: Mapping[str, str]) -> Sequence[ErrorLine]:
    return [each._replace(message=reword(each.message, wording)) for each in lines] if wording else lines


def running_outcome(engine: sa.Engine, entry: LedgerEntry) -> Outcome:
    outcome = blank_outcome(entry, entry.status, entry.total or 0, entry.findings)
    _set_counts(outcome, checkpoints.committed_counts(engine, entry.id))
    return outcome


def _set_counts(outcome: Outcome, counts: Counts) -> None:
    for name, count in counts.rows.items():
        setattr(outcome, name, count)
    outcome.related_created = dict(+counts.related)


def _summarise(
    entry: LedgerEntry, outcome: Outcome, records: Iterable[BatchRecord], causes: Sequence[ErrorLine], scratch: Scratch
) -> SortedLines[ErrorLine]:
    """Fills in the outcome and writes its two lists."""
    errors, changes = SortedLines(ErrorLine, scratch), SortedLines(ChangeLine, scratch)
    counts, refused = Counts(), outcome.status == "refused"
    for record in records:
        counts.add(record.counts)
        outcome.error_count += len(record.errors)
        errors.add(_reworded(record.errors, _wording(entry)))
        # A dry run that would delete too much still lists what that is.
        listed = (each for each in record.changes if not refused or (outcome.dry_run and each.action == "delete"))
        changes.add(list(listed))
    _set_counts(outcome, Counts() if refused else counts)
    outcome.rejected = outcome.total if refused else outcome.rejected
    outcome.error_count += len(causes)

    folder, causes = ImportFolder(outcome.id), _reworded(causes, _wording(entry))
    outcome.errors = [RowError(**line._asdict()) for line in islice(chain(causes, errors), MAX_LISTED)]
    outcome.changes = [Change(**line._asdict()) for line in islice(changes, MAX_LISTED)]
    for path in (folder.errors, folder.changes):  # An earlier attempt may have left them.
        folder.delete(path)
    if outcome.errors:
        outcome.errors_file = folder.publish(write_list(folder.errors, ErrorLine._fields, chain(causes, errors)))
    if changes:
        outcome.changes_file = folder.publish(write_list(folder.changes, ChangeLine._fields, changes))
    return errors
