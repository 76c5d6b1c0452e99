"""Deletes one batch of the rows that a synced file lacks."""

import sqlalchemy as sa

from hery_pipelines.database.delete import REFUSED, Deleter
from hery_pipelines.importing.batch import take
from hery_pipelines.importing.later_imports import LaterImports, key_digests
from hery_pipelines.importing.resolve.deletions import IN_LATER_IMPORT, MissingRow, deletion_record
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.ledger.checkpoints import BatchRecord
from hery_pipelines.ledger.journal import Deleted, Journal


def delete_batch(
    planner: Planner,
    deleter: Deleter,
    later: LaterImports | None,
    records_keys: bool,
    planned: list[MissingRow],
    connection: sa.Connection,
) -> tuple[BatchRecord, Journal]:
    """Deletes the rows, unless others have since come to refer to them or given them another key."""
    raw, names, tables = planner.raw, planner.raw.own.writable_columns, planner.tables
    if later is not None:
        later.refresh(connection)
        later_columns = later.columns_of([row.raw_id for row in planned], [row.key for row in planned])
        pairs = zip(planned, later_columns, strict=True)
        planned = [row._replace(held_by=IN_LATER_IMPORT) if columns else row for row, columns in pairs]
    old = raw.own.read(connection, [row.raw_id for row in planned], names, lock=True)
    stored = planner.stored.by_identity(connection, [row.identity for row in planned])
    keys = dict(zip(stored.identities, stored.keys, strict=True))
    rows = {row.raw_id: row for row in planned if keys.get(row.identity) == row.key}
    # A row that was planned to stay does, even if nothing holds it now: the threshold and the preview did not count it.
    held = {each: row.held_by for each, row in rows.items() if row.held_by is not None}
    held |= dict.fromkeys(rows.keys() - old.keys() - held.keys(), REFUSED)  # A policy bars its lock.
    to_delete = [each for each in rows if each not in held]
    lists = dict(zip(to_delete, raw.read_lists(connection, to_delete), strict=False))
    old_rows = {each: dict(zip(names, old[each], strict=True)) for each in to_delete}
    parents = (pair for each in to_delete for pair in raw.parent_names.ids_in(old_rows[each], lists.get(each, {})))
    parent_names = raw.parent_names.read(connection, parents)
    held |= deleter.delete(connection, to_delete)
    gone = [each for each in to_delete if each not in held]
    deleted = Deleted(gone, take(old_rows, gone), take(lists, gone) if lists else [])
    journal = Journal.begin(connection, deleted=deleted, kept=list(held), parent_names=parent_names)
    if records_keys:
        journal.key_digests = key_digests(tables.mapping, tables.scope, [rows[each].key for each in gone])
    results = [row._replace(held_by=held.get(each)) for each, row in rows.items()]
    return deletion_record(tables.mapping, results), journal
