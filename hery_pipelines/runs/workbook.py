"""Imports a workbook whose sheets belong to several resources."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePath
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.caller_transaction import Bind, writing_through
from hery_pipelines.errors import OptionsError
from hery_pipelines.formats.base import FileRefusal
from hery_pipelines.formats.registry import READ_ONLY, get_format
from hery_pipelines.formats.xlsx import XLSX
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.mapping.fields import header_key
from hery_pipelines.messages import listed, quoted
from hery_pipelines.options import ROW_OPTIONS, ImportOptions
from hery_pipelines.outcome import INTERRUPTED, Outcome
from hery_pipelines.resource import Importable, Resource, fields_of, mapping_of, scope_of
from hery_pipelines.runs import submit
from hery_pipelines.runs.api import run_import
from hery_pipelines.settings import load_settings

Target = Resource | Importable


def import_workbook(
    resources: Iterable[Target], source: submit.Source, engine: Bind, options: ImportOptions | None = None
) -> dict[str, Outcome]:
    """Imports each resource from the sheet of its name, parents first. Each sheet is an import of its own."""
    targets = list(resources)
    with writing_through(engine, next(iter(targets), None)) as bound:
        return import_sheets(targets, source, bound, options, partial(run_import, engine=bound))


def import_sheets(
    targets: Sequence[Target],
    source: submit.Source,
    engine: sa.Engine,
    options: ImportOptions | None,
    run: Callable[[Target, str], Outcome],
    only_those_with_a_sheet: bool = False,
    **request: Any,
) -> dict[str, Outcome]:
    options = options or ImportOptions()
    if given := [name for name in ("sheet", "amends", *ROW_OPTIONS) if getattr(options, name)]:
        raise OptionsError(f"A whole workbook takes no {listed(given, 'or')}. Import its sheets one by one.")
    suffix = PurePath(submit.name_of(source) or "").suffix[1:].lower()
    file_format = get_format(options.format or (suffix if suffix in READ_ONLY else XLSX.name), to_read=True)
    if file_format.sheet_names is None:
        raise OptionsError(f"A whole workbook is an XLSX, XLS or ODS file, and not {file_format.name}.")
    options = options.model_copy(update={"format": file_format.name})
    submit.check_source(source)
    with ExitStack() as stack:
        copy = ImportFolder(submit.new_import_id())
        stack.callback(shutil.rmtree, copy.path, ignore_errors=True)
        request |= {"file_name": submit.name_of(source), "too_large": not submit.store_upload(copy, source)}
        sheets, warnings = _match_sheets(targets, partial(file_format.sheet_names, copy.upload, load_settings()))
        if only_those_with_a_sheet and sheets:
            targets = [target for target in targets if target.name in sheets]
        chosen = {each.name: _options_for(each, targets, options, sheets.get(each.name, each.name)) for each in targets}
        for target in targets:  # So that no sheet is written before a later one proves impossible.
            submit.complete_options(target, chosen[target.name], None, engine)
            submit.check_database(target, engine)

        outcomes: dict[str, Outcome] = {}
        for target in _parents_first(targets):
            earlier = [outcome.id for outcome in outcomes.values() if outcome.status == "completed"]
            refused = [
                f"The sheet for {name} was refused, so its rows were not there to be found."
                for name, outcome in outcomes.items()
                if outcome.status == "refused"
            ]
            request |= {"earlier_sheets": earlier, "warnings": warnings + refused}
            import_id = submit.submit_import(target, copy.upload, engine, chosen[target.name], **request)
            stack.callback(ImportFolder(import_id).new_names.unlink, missing_ok=True)
            outcomes[target.name] = run(target, import_id)
            if outcomes[target.name].status in INTERRUPTED:
                break
        return outcomes


def _match_sheets(targets: Sequence[Target], sheet_names: Callable[[], list[str]]) -> tuple[dict[str, str], list[str]]:
    try:
        names = sheet_names()
    except FileRefusal:
        return {}, []  # Each import will refuse the file, and say why.
    sheets = {}
    for target in targets:
        # Excel cuts a sheet's name at 31 characters.
        keys = header_key(target.name), header_key(target.name[:31])
        if matches := [name for name in names if header_key(name) in keys]:
            sheets[target.name] = target.name if target.name in matches else matches[0]
    unread = [quoted(name) for name in names if name not in sheets.values()]
    if not unread:
        return sheets, []
    return sheets, [f"These sheets are named after no resource, and were not read: {listed(unread)}."]


def _options_for(target: Target, targets: Sequence[Target], options: ImportOptions, sheet: str) -> ImportOptions:
    """Returns one sheet's options, without the parts of them that are for other sheets."""
    changes: dict[str, Any] = {"sheet": sheet}
    if options.scope:
        foreign = {name for each in targets for name in scope_of(each)} - set(scope_of(target))
        changes["scope"] = {name: value for name, value in options.scope.items() if name not in foreign}
    foreign = {name for each in targets for name in fields_of(each)} - set(fields_of(target))
    for option in ("value_map", "constants"):
        if by_field := getattr(options, option):
            changes[option] = {name: value for name, value in by_field.items() if name not in foreign}
    if options.column_map:
        changes["column_map"] = {header: name for header, name in options.column_map.items() if name not in foreign}
    return options.model_copy(update=changes)


def _parents_first(targets: Sequence[Target]) -> list[Target]:
    by_name = {target.name: target for target in targets}
    if len(by_name) < len(targets):
        raise OptionsError("Two of the resources have one name, so they would read the same sheet.")
    tables = {name: mapping_of(each).table for name, each in by_name.items() if isinstance(each, Resource)}
    parents: dict[str, list[str]] = {name: [] for name in by_name}
    for name, target in by_name.items():
        if isinstance(target, Resource):
            needed = set(mapping_of(target).referenced_tables) - set(mapping_of(target).model.tables)
            parents[name] = [other for other, table in tables.items() if table in needed]
        else:
            parents[name] = list(tables)  # What it needs is not known, so it goes last.
    try:
        return [by_name[name] for name in TopologicalSorter(parents).static_order()]
    except CycleError as error:
        raise OptionsError(
            f"{listed(sorted(set(error.args[1])))} refer to one another, so none can go first. "
            "Import their sheets one by one, with the option sheet."
        ) from None
