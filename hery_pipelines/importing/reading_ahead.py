"""Has PostgreSQL find a batch's stored rows while the next batch is validated, when it would otherwise be idle."""

from collections.abc import Generator, Iterable
from functools import partial

from hery_pipelines.database.connection import has_copy
from hery_pipelines.database.errand import Errand
from hery_pipelines.database.unchanged import StoredTexts, TextComparer
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.keys import key_is_guarded
from hery_pipelines.importing.run import Run


def text_comparer(run: Run) -> TextComparer | None:
    binding, in_file = run.judge.binding, run.header.positions
    columns = [each.column for each in binding.stored_fields if each.name in in_file and each.column is not None]
    is_unique = bool(binding.key) and key_is_guarded(binding, run.live[binding.table])
    needs_every_id = run.options.mode in ("create", "sync") or run.options.amends or binding.lists
    judged_whole = all(each.has_default or name in in_file for name, each in binding.fields.items())
    if has_copy(run.engine) and is_unique and judged_whole and not needs_every_id:
        return TextComparer(binding, run.scope, columns) if TextComparer.suits(binding, columns) else None
    return None


def with_stored_texts(run: Run, batches: Iterable[Batch]) -> Generator[Batch, None, None]:
    """A batch that is left without them has them read by `resolve`."""
    if run.texts is None or any(field.link for field in run.judge.binding.key) or not run.works_ahead:
        yield from batches
        return
    waiting: list[Batch] = []
    errand: Errand[StoredTexts | None] | None = None
    try:
        for batch in batches:
            if errand:
                waiting[0].stored_texts = errand.result()
            key = {
                each.column: batch.values.unread(each.name) for each in run.judge.binding.key if each.column is not None
            }
            errand = Errand(run.slot.transaction(), partial(run.texts.ask, values=key))
            yield from waiting
            waiting = [batch]
        if errand:
            waiting[0].stored_texts = errand.result()
        yield from waiting
    finally:
        if errand:
            errand.call_off()
