"""One attempt at an import: what the five stages share."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import sqlalchemy as sa

from hery_pipelines.codecs.select import converts_values
from hery_pipelines.database.connection import prefer_indexes, transaction, with_retry
from hery_pipelines.database.dialects.postgresql.text_diff import TextDiffer
from hery_pipelines.database.reflection import ReflectedTable
from hery_pipelines.database.scope import scope_values
from hery_pipelines.errors import DatabaseUnavailableError
from hery_pipelines.formats.base import Upload
from hery_pipelines.formats.registry import choose_format
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.later_imports import LaterImports
from hery_pipelines.importing.parse.headers import Header, header_rules
from hery_pipelines.importing.prefetch import Prefetcher
from hery_pipelines.importing.resolve.deletions import Sync
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.validate.duplicates import DuplicateFinder
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.importing.workspace import ImportFolder, Workspace
from hery_pipelines.ledger import checkpoints, transitions
from hery_pipelines.ledger.checkpoints import BatchRecord, ErrorLine
from hery_pipelines.ledger.entries import Findings, LedgerEntry, change_entry
from hery_pipelines.ledger.locks import ConcurrencySlot
from hery_pipelines.options import empty_texts
from hery_pipelines.outcome import OnProgress, Progress, Stage
from hery_pipelines.resource import Importable, Resource, fields_of
from hery_pipelines.settings import load_settings
from hery_pipelines.storage.spool import Spool

T = TypeVar("T")

BATCH_ROWS = 5000
BATCH_CELLS = 100_000
RECORD_PROGRESS_SECONDS = 0.5


class CancelRequested(Exception):
    """Somebody has asked, through the ledger, that the import stop."""


class Run:
    # Each of these is set by the stage that finds it out.
    header: Header
    header_row: int
    upload: Upload
    batches: Spool[Batch]
    live: dict[sa.Table, ReflectedTable]
    judge: RowValidator
    repeats: DuplicateFinder
    ahead: Prefetcher
    planner: Planner
    plans: Spool[Plan]

    def __init__(
        self,
        declaration: Resource | Importable,
        engine: sa.Engine,
        entry: LedgerEntry,
        work: Workspace,
        slot: ConcurrencySlot,
        on_progress: OnProgress | None,
    ) -> None:
        self.declaration, self.engine, self.work, self._on_progress = declaration, engine, work, on_progress
        self.slot, self.entry = slot, entry
        self.id, self.request, self.options = entry.id, entry.request, entry.request.options
        self.resource = declaration if isinstance(declaration, Resource) else None
        self.fields, self.folder = fields_of(declaration), ImportFolder(entry.id)
        self.format = choose_format(self.options.format, None)
        self.scope = scope_values(declaration, self.options.scope, engine.dialect)
        self.rules = header_rules(declaration, self.options)
        self.batch_size = self.options.batch_size or max(1, min(BATCH_ROWS, BATCH_CELLS // len(self.fields)))
        self.null_values = empty_texts(self.options)
        self.findings = Findings(warnings=list(self.request.warnings))
        self.total: int | None = None
        self.refusal: list[ErrorLine] = []
        """The faults of the whole file. With any, the later stages do nothing."""
        self.forecast: Spool[BatchRecord] = work.spool("forecast")
        """What `resolve` expects of each batch: the result of a dry run, and the errors of a refused file."""
        self.texts: TextDiffer | None = None
        self.sync: Sync | None = None
        self.later: LaterImports | None = None
        """Set where this attempt resumes an import that could overwrite rows."""
        self.records_keys = False
        """Whether an earlier import may yet be resumed, and must then know the keys of this file."""
        self.earlier = checkpoints.committed_counts(engine, entry.id)
        """What was committed before this attempt."""
        self._recorded: tuple[Stage | None, float] = (None, 0.0)

    def open_upload(self) -> Upload:
        return Upload(
            self.folder.upload,
            self.options,
            load_settings(),
            self.rules.count_known,
            self.request.earlier_sheets is not None,
            work_folder=self.folder.work,
        )

    def read(self, work: Callable[[sa.Connection], T]) -> T:
        """Does some reading by key, again if the connection is lost."""

        def by_index(connection: sa.Connection) -> T:
            prefer_indexes(connection)
            return work(connection)

        return with_retry(self.engine, by_index)

    @property
    def works_ahead(self) -> bool:
        """Whether the slot's connection may work on one batch while another is in hand."""
        if self.resource is None or len(self.batches) < 2 or not self.slot.has_connection:
            return False
        table = self.judge.mapping.table
        # A type's own code may depend on the thread that it runs on.
        return self.live[table].takes_copy and not any(converts_values(column.type) for column in table.columns)

    def refuse(self, code: str, message: str) -> None:
        self.refusal.append(ErrorLine.of_file(code, message))

    def warn(self, *warnings: str) -> None:
        self.findings.warnings += [each for each in warnings if each not in self.findings.warnings]

    def progress(self, stage: Stage, done: int, in_ledger: bool = True) -> None:
        """Called between batches, so it is also where a request to cancel is heeded."""
        last_stage, last_time = self._recorded
        cancelled = False
        if in_ledger and (stage != last_stage or time.monotonic() - last_time > RECORD_PROGRESS_SECONDS):
            still_waiting = stage == last_stage == "waiting"
            # Whoever watches can do without one report; the next real work will retry.
            with (
                suppress(sa.exc.DBAPIError, DatabaseUnavailableError),
                transaction(self.engine, writing=not still_waiting) as connection,
            ):
                if not still_waiting:
                    change_entry(connection, self.id, stage=stage, done=done, total=self.total)
                cancelled = stage != "report" and transitions.is_cancel_requested(connection, self.id)
            self._recorded = stage, time.monotonic()
        if cancelled:
            raise CancelRequested
        if self._on_progress is not None:
            self._on_progress(Progress(self.id, stage, done, self.total))
